# The paper's Llama-3.1-Nemotron-Nano-8B run, on at least two 80 GB GPUs. Its fp32 weights and
# gradients leave no room on one, so they are sharded. On a GPU of 96 GB or more, set
# trainer.zero_stage=0 trainer.ranks=1, which also keeps Adafactor factored as in the paper.
extends: qwen3-4b
model: nvidia/Llama-3.1-Nemotron-Nano-8B-v1
trainer: {zero_stage: 3, ranks: 2, traces_per_step: 2}
when:
  on-policy-sft: {trainer: {traces_per_step: 16}}
  length-penalty: {rollouts: {max_tokens: 12288}, trainer: {traces_per_step: 64}}
