name: format1
cases: cases.csv
models:
  bot: {model: bot, base_url: "http://127.0.0.1:40547/v1", price: {input: 2, output: 8}, max_tokens: 100}
variants:
  v1: {model: bot, system: "Be brief."}
  v2: {model: bot, system: "Be brief.\nBe warm.\nGuess."}
scorers:
  quality: {type: judge, model: bot}
gate: true
