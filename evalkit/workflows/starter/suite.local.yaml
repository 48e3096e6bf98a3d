# Run with `evalkit run`. It needs evalkit's `local` extra and no key; the first run downloads two small models.
name: support-bot
task: A cookware shop's support bot. It answers from the policy text and declines anything else.
cases: cases.csv
models:
  bot: {model: HuggingFaceTB/SmolLM2-360M-Instruct, backend: local, max_tokens: 64}
variants:  # The first is the baseline, which the gate never checks.
  # For pull requests, remove v2 and start with this:  main: {same_as: v1, ref: origin/main}
  v1: {model: bot, system_file: prompts/v1.md}
  v2: {model: bot, system_file: prompts/v2.md}
scorers:  # The first is the headline.
  correct: {type: entails}
  no_recipes: {type: regex, pattern: "(?i)tablespoon|teaspoon|preheat", negate: true, when: {category: off_topic}}
gate: true  # Exit 1 on a significant regression or a confirmed break. For more: {scorer: correct, min_mean: 0.5}
