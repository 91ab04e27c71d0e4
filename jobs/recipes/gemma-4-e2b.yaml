# The paper's Gemma-4-E2B run. It needs one 80 GB GPU.
extends: qwen3-4b
model: google/gemma-4-E2B-it
rounds: 3
trainer: {learning_rate: 2.0e-6, zero_stage: 0}
when:
  length-penalty: {rounds: 20, rollouts: {max_tokens: 9216}, trainer: {learning_rate: 1.0e-6}}
