description: A shop's assistant answers from a short note. The cases are model-written.
version: 1.0.0
cases: helpdesk.csv
columns: {input: question, reference: answer, context: note}
system: Answer the question from the note, in as few words as you can.
prompt: |-
  Note: {{ context }}
  Question: {{ input }}
models: [recorded-135m, recorded-360m]
metrics:
  - token_f1
  - contains
  - brief: {max_words: 10}
slices: [language, skill]
