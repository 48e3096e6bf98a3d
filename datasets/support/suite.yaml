name: support
task: A cookware shop's support bot. It answers customers from the policy text.
cases: cases.csv
models:
  # SmolLM3, served by Ollama, costs nothing. `what_if` shows what its tokens would cost at an API model's list price.
  bot: {model: smol3, temperature: 0, max_tokens: 200, price: {input: 0, output: 0}, what_if: gpt-6-luna}
  grader: {model: smol3, temperature: 0, max_tokens: 150, price: {input: 0, output: 0}, what_if: gpt-6.2-sol}
variants:
  v1: {model: bot, system_file: prompts/v1.md, user_file: prompts/user.md}
  v2: {model: bot, system_file: prompts/v2.md, user_file: prompts/user.md}
scorers:
  right: {type: judge, model: grader, rubric_file: prompts/rubric.md, scale: [0, 1], sees_prompt: false}
  language: {type: function, function: "language:same_language", scale: [0, 1]}
  short: {type: length, max: 35, unit: words}
holdout: {split: test}
gate:
  - {scorer: language}
  - {scorer: short}
  - {scorer: right, max_breaks: any}  # So small a judge misreads single answers, so only its mean is gated.
run: {concurrency: 1}
