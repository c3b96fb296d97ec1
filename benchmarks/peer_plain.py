"""The loop that one writes without a framework."""

import copy

import torch
import work

options = work.options()
shards = [work.shard(options.shards, client) for client in range(options.clients)]
validation = work.shard(options.shards, "validation")
model = work.network(options.model, validation)
rows = sum(len(y) for _, y in shards)
for _ in range(options.rounds):
    start = copy.deepcopy(model.state_dict())
    average = {name: torch.zeros_like(tensor, dtype=torch.float32) for name, tensor in start.items()}
    for x, y in shards:
        model.load_state_dict(start)
        work.local_epoch(model, x, y)
        for name, tensor in model.state_dict().items():
            average[name].add_(tensor, alpha=len(y) / rows)
    model.load_state_dict(average)
    work.validate(model, *validation)
