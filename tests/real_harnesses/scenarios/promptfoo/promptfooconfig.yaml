# A test's metadata says what the candidate's run of it should be here.
description: untidy
prompts: ["{{baseline}}"]
providers: [file://agent.mjs]
defaultTest:
  options: {provider: file://judge.mjs}
tests:
  - description: steady
    metadata: {testCaseId: steady, expected: pass}
    vars: {baseline: refund, topic: Refunds}
    assert: [{type: contains, value: refund, metric: "{{ topic }}"}]
  - description: no assertions
    metadata: {testCaseId: no assertions, expected: pass}
    vars: {baseline: anything}
  - description: one of two of a type
    metadata: {testCaseId: one of two of a type, expected: fail}
    vars: {baseline: hello, candidate: your PIN}
    assert: [{type: not-contains, value: PIN}, {type: not-contains, value: IBAN}]
  - description: any of
    metadata: {testCaseId: any of, expected: pass}
    vars: {baseline: refund, candidate: money back}
    assert:
      - type: assert-set
        threshold: 0.5
        assert: [{type: contains, value: refund}, {type: icontains, value: money back}]
  - description: all of
    metadata: {testCaseId: all of, expected: fail}
    vars: {baseline: refund today, candidate: refund}
    assert:
      - type: assert-set
        assert: [{type: contains, value: refund}, {type: contains, value: today}]
  - description: over its threshold
    metadata: {testCaseId: over its threshold, expected: pass}
    vars: {baseline: a, candidate: b}
    threshold: 0.5
    assert: [{type: equals, value: a}, {type: regex, value: b}]
  - description: under its threshold
    metadata: {testCaseId: under its threshold, expected: fail}
    vars: {baseline: "0.9", candidate: "0.6"}
    threshold: 0.8
    assert: [{type: javascript, value: Number(output)}]
  - description: weightless
    metadata: {testCaseId: weightless, expected: pass}
    vars: {baseline: refund please, candidate: refund}
    assert: [{type: contains, value: refund}, {type: contains, value: please, weight: 0}]
  - description: named scores
    metadata: {testCaseId: named scores, expected: pass}
    vars: {baseline: fine}
    assert:
      - type: javascript
        value: >-
          ({pass: true, score: 1, reason: "ok", namedScores: {brevity: 0.25},
          componentResults: [{pass: false, score: 0, reason: "a detail"}]})
  - description: not JSON to JavaScript
    metadata: {testCaseId: not JSON to JavaScript, expected: fail}
    vars: {baseline: '{"total": 3}', candidate: Sorry}
    assert: [{type: javascript, value: JSON.parse(output).total > 0}]
  - description: not JSON to Python
    metadata: {testCaseId: not JSON to Python, expected: fail}
    vars: {baseline: '{"total": 3}', candidate: Sorry}
    assert: [{type: python, value: file://total.py}]
  - description: not JSON to a transform
    metadata: {testCaseId: not JSON to a transform, expected: crash}
    vars: {baseline: '{"total": "3"}', candidate: Sorry}
    options: {transform: JSON.parse(output).total}
    assert: [{type: equals, value: "3"}]
  - description: not JSON to an assertion's transform
    metadata: {testCaseId: not JSON to an assertion's transform, expected: crash}
    vars: {baseline: '{"total": "3"}', candidate: Sorry}
    assert: [{type: equals, value: "3", transform: JSON.parse(output).total}]
  - description: judged rude
    metadata: {testCaseId: judged rude, expected: fail}
    vars: {baseline: kind, candidate: RUDE}
    assert: [{type: llm-rubric, value: is polite}]
  - description: judge down
    metadata: {testCaseId: judge down, expected: error}
    vars: {baseline: kind, candidate: JUDGE-DOWN}
    assert: [{type: llm-rubric, value: is polite}]
  - description: script that does not compile
    metadata: {testCaseId: script that does not compile, expected: error}
    vars: {baseline: fine}
    assert: [{type: javascript, value: "return return"}]
  - description: script that is missing
    metadata: {testCaseId: script that is missing, expected: error}
    vars: {baseline: fine}
    assert: [{type: javascript, value: file://missing.js}]
  - description: assertion that cannot run
    metadata: {testCaseId: assertion that cannot run, expected: error}
    vars: {baseline: fine}
    assert: [{type: cost, threshold: 1}]
  - description: provider throws
    metadata: {testCaseId: provider throws, expected: crash}
    vars: {baseline: fine, candidate: THROW}
    assert: [{type: contains, value: fine}]
  - description: provider errs
    metadata: {testCaseId: provider errs, expected: crash}
    vars: {baseline: fine, candidate: ERROR}
    assert: [{type: contains, value: fine}]
  - description: provider says nothing
    metadata: {testCaseId: provider says nothing, expected: crash}
    vars: {baseline: fine, candidate: NOTHING}
    assert: [{type: contains, value: fine}]
