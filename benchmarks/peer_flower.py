"""Flower's simulation engine, with an actor a core. compare.py starts it with its calls to outside hosts off."""

import work
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

options = work.options()
server_app = ServerApp()
client_app = ClientApp()


@client_app.train()
def fit(task: Message, context: Context) -> Message:
    x, y = work.shard(options.shards, str(context.node_config["partition-id"]))
    model = work.network(options.model, (x, y))
    model.load_state_dict(task.content["arrays"].to_torch_state_dict())
    work.local_epoch(model, x, y)
    size = MetricRecord({"num-examples": len(y)})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": size}), reply_to=task)


@server_app.main()
def serve(grid: Grid, _: Context) -> None:
    validation = work.shard(options.shards, "validation")
    model = work.network(options.model, validation)

    def validate(round_: int, weights: ArrayRecord) -> None:
        if round_:
            model.load_state_dict(weights.to_torch_state_dict())
            work.validate(model, *validation)

    everyone = FedAvg(fraction_evaluate=0, min_train_nodes=options.clients, min_available_nodes=options.clients)
    everyone.start(grid, ArrayRecord(model.state_dict()), options.rounds, evaluate_fn=validate)


one_core = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
run_simulation(server_app, client_app, options.clients, backend_config=one_core)
