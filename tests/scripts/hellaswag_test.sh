# shellcheck shell=bash
# The prompts of lm-evaluation-harness, from made-up examples.

set_up() {
  type -P python3 >/dev/null || skip "there is no python3"
  ln -s "$(python3 -c 'import sys; print(sys.executable)')" bin/python3
  printf '\xef\xbb\xbf%s%s\r\n\r\n' '{"activity_label": "Turning", "ctx_a": "[header] Bowls [title] Mount  it.", ' \
    '"ctx_b": "the MAN", "endings": [" [step] Cut. ", "Sand   it [x] well"], "label": 1}' >val.jsonl
}

test_cleans_the_context_and_the_endings() {
  run 0 python3 checkout/scripts/hellaswag_prompts.py val.jsonl
  expect output '^\{"context": "Turning: Bowls\. Mount it\. The man", "choices": \[" Cut\.", "Sand  it well"\], "label": 1\}$'
}

test_names_a_bad_line() {
  echo '{"ctx": "a"}' >>val.jsonl
  run 1 python3 checkout/scripts/hellaswag_prompts.py val.jsonl
  expect output 'val.jsonl:3: .*activity_label'
  expect_no output Turning
}
