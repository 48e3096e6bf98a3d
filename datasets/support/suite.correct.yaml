# The friendly prompt, with and without self-correction. Runs on this machine, with no key.
name: support-correct
task: A cookware shop's support bot. It answers from the policy text and declines anything else.
cases: cases.csv
models:
  bot: {model: HuggingFaceTB/SmolLM2-360M-Instruct, backend: local, max_tokens: 64}
variants:
  friendly: {model: bot, system_file: prompts/friendly.md, user_file: prompts/user.md}
  checked: {correct: friendly, check: facts}
scorers:
  correct: {type: entails}  # Another model than the verifier, and it compares with the expected answer.
  facts: {type: grounded, model: local}
