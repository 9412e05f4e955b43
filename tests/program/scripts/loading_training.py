"""An elastic script with DataLoader workers, which commits only when it is asked to stop.

Its argument is the workers' start method: fork or spawn.
"""

import sys

import torch

import halay.torch as hvd


class Places(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, _):
        return torch.tensor([hvd.rank(), hvd.size()])


@hvd.elastic.run
def train(state):
    loader = torch.utils.data.DataLoader(
        Places(), num_workers=1, multiprocessing_context=sys.argv[1]
    )
    for place in loader:
        assert place.tolist() == [[hvd.rank(), hvd.size()]]
        state.steps += 1
        if state.steps == 3:
            print("loading", flush=True)
        for _ in range(20):
            hvd.barrier()
        state.check_host_updates()


hvd.init()
if __name__ == "__main__":
    train(hvd.elastic.TorchState(steps=0))
