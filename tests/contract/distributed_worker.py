"""One of two processes: trains with every optimizer on its half of the parameters, and saves that half."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from contract.harness import parameters, train
from contract.registry import OPTIMIZERS


def main(address, rank, destination):
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    rows = NamedSharding(jax.make_mesh((2,), ("x",), axis_types=(AxisType.Auto,)), PartitionSpec("x"))
    params = jax.device_put(jax.device_get(parameters()), rows)
    halves = {
        f"{name}/{key}": leaf.addressable_data(0)
        for name, make in OPTIMIZERS.items()
        for key, leaf in train(make(), params)[0].items()
    }
    np.savez(destination, **halves)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
