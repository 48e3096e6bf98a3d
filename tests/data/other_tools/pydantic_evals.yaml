name: returns
cases:
- name: window
  inputs:
    prompt: How long do I have?
  expected_output: 45 days
  evaluators:
  - IsInstance: str
evaluators:
- LLMJudge: Polite.
