# The ConfSFT paper's Qwen3-4B run. It needs one 80 GB GPU, and samples on any others that it finds.
model: Qwen/Qwen3-4B
rounds: 4
problems:
  train: aime2000-2023
  validation: aime2024
  per_round: 87
rollouts: {samples: 8, max_tokens: 16384}
points: {marker: wait, limit: 32}
validation: {samples: 16}
trainer:
  learning_rate: 1.0e-6
  optimizer: adafactor
  zero_stage: 0
when:
  on-policy-sft:
    rollouts: {samples: 2, temperature: 1.0}
    trainer: {traces_per_step: 16}
  length-penalty:
    rounds: 20
    problems: {train: {path: zwhe99/DeepMath-103K, gold: final_answer, limit: 10000}, per_round: 500}
    rollouts: {samples: 8, temperature: 1.0}
    trainer: {traces_per_step: 64, learning_rate: 1.0e-6}
