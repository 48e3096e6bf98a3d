# Runs on this machine, with no key: `make demo`.
name: support-local
task: A cookware shop's support bot. It answers from the policy text and declines anything else.
cases: cases.csv
models:
  bot: {model: HuggingFaceTB/SmolLM2-360M-Instruct, backend: local, max_tokens: 64}
variants:
  strict: {model: bot, system_file: prompts/strict.md, user_file: prompts/user.md}
  friendly: {model: bot, system_file: prompts/friendly.md, user_file: prompts/user.md}
scorers:
  correct: {type: entails}
  facts: {type: grounded, model: local}
  no_cooking:
    type: regex
    pattern: (?i)\b(tablespoons?|teaspoons?|cups?|ingredients|preheat|simmer|minutes|flour)\b
    negate: true
    when: {category: off_topic}
