"""How large an input may be. docs/project-files.md lists these for users."""

MAX_CELL = 64 * 2**20  # characters: of a cell, of a line, and of what a template writes
MAX_COLUMNS = 2_000
MAX_DEPTH = 100  # lists and objects inside one another
MAX_WORKBOOK = 2**30  # bytes, unpacked
MAX_YAML_VALUES, MAX_YAML_TEXT = 100_000, 4_000_000  # with every alias written out
MAX_SLICE_VALUES, MAX_SLICES = 1_000, 5_000  # of a column, and of a suite
MAX_NAME = 200  # bytes. A file's name holds 255, and a suite's gets suffixes
MAX_TEMPLATE_STEPS = 200_000  # turns of loops and calls, for one case
MAX_PATTERN = 100_000  # characters, with every {n} written out
PATTERN_SECONDS = 2  # for one pattern on one output
PATTERN_HEAD_START, PATTERN_PACE = 5, 0.01  # seconds: for a batch, and more for each output

TOO_LONG = f"is over the limit of {MAX_CELL:,} characters"
TOO_DEEP = f"is nested over the limit of {MAX_DEPTH} levels"
TOO_WIDE = f"has over {MAX_COLUMNS:,} columns, which is the limit"
