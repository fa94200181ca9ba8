// Users' text only ever reaches the page through textContent, or as chart data.
const read = (name) => JSON.parse(document.getElementById(`json-${name}`).textContent);
const data = read("data");

function add(parent, tag, text = "", className = "") {
  const element = Object.assign(document.createElement(tag), { textContent: text, className });
  return parent.appendChild(element);
}

function drawCharts() {
  const specs = read("specs");
  return data.charts.map((chart) => {
    const section = document.getElementById(chart.section);
    section.hidden = false;
    const figure = add(section.querySelector(".charts"), "figure");
    add(figure, "figcaption", chart.title);
    const spec = { ...specs[chart.spec], datasets: { rows: chart.rows } };
    const config = { view: { stroke: null }, axis: { gridColor: "#eef0f3", titleFontWeight: 400 } };
    return vegaEmbed(add(figure, "div"), spec, { actions: false, renderer: "svg", config });
  });
}

function drawGrid() {
  const PAGE = 20;
  const cases = read("grid");
  const form = document.querySelector("#cases form");
  const table = document.getElementById("grid");
  const more = document.querySelector("#cases button");
  // A case's move in a comparison has bit 1 set if it regressed, and bit 2 if it improved.
  const main = data.views.flatMap((view, i) => (view.is_main ? [i] : []));
  const everything = { name: "All models", columns: data.shown, moves: main };
  const views = [everything, ...data.views.map((view, i) => ({ ...view, moves: [i] }))];
  views.forEach((view, index) => (add(form.view, "option", view.name).value = index));
  form.view.hidden = views.length === 1;
  let view, matching, drawn;

  const answers = (row) => view.columns.map((column) => row[`a${column}`]);
  const filters = {
    all: () => true,
    regressed: (row) => view.moves.some((i) => row.moves[i] & 1),
    improved: (row) => view.moves.some((i) => row.moves[i] & 2),
    errors: (row) => answers(row).some((answer) => answer?.status === "error"),
  };
  const holds = (row, words) =>
    [row.case_id, row.input, row.context, row.reference, ...(row.tags ?? []), ...answers(row).map((a) => a?.text)]
      .some((text) => text?.toLowerCase().includes(words));
  const addText = (cell, text) => (add(cell, "div", text, "text").dir = "auto");

  function addRow(row) {
    const line = add(table, "tr");
    const first = add(line, "td");
    add(first, "div", [row.case_id, ...(row.tags ?? [])].join(" · "), "label");
    if (row.input) addText(first, row.input);
    for (const role of ["context", "reference"].filter((role) => row[role])) {
      add(first, "div", role, "label");
      addText(first, row[role]);
    }
    for (const column of view.columns) {
      const answer = row[`a${column}`];
      const own = view.moves.find((i) => data.views[i].columns.at(-1) === column);
      const move = ["", "regressed", "improved", "regressed and improved"][row.moves[own] ?? 0];
      const cell = add(line, "td", "", move.split(" ")[0]);
      if (!answer) continue;
      const scores = data.columns[column].metrics.map((name, i) => `${name} ${answer.scores?.[i] ?? "–"}`);
      add(cell, "div", [...scores, move].filter(Boolean).join(" · "), "label");
      if (answer.status) add(cell, "div", answer.status.replace("_", " "), "status");
      addText(cell, answer.text);
    }
  }

  function extend() {
    matching.slice(drawn, (drawn += PAGE)).forEach(addRow);
    more.hidden = drawn >= matching.length;
  }

  function refresh() {
    view = views[form.view.value];
    const words = form.search.value.trim().toLowerCase();
    const found = words ? cases.filter((row) => holds(row, words)) : cases;
    for (const [name, keep] of Object.entries(filters)) {
      form.querySelector(`[data-count=${name}]`).textContent = found.filter(keep).length.toLocaleString("en");
    }
    [matching, drawn] = [found.filter(filters[form.filter.value]), 0];
    table.replaceChildren();
    const head = add(table, "tr");
    ["case", ...view.columns.map((column) => data.columns[column].name)].forEach((name) => add(head, "th", name));
    extend();
  }

  form.addEventListener("input", refresh);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", extend);
  refresh();
}

await new Promise((painted) => setTimeout(painted)); // the verdict shows before the cases are read
drawGrid();
await Promise.all(drawCharts());
document.body.dataset.ready = "true";
