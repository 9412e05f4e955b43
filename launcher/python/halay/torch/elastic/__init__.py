"""Training that resumes from its last commit when `halay run` restarts the job."""

from halay._elastic.run import run
from halay.torch.elastic._sampler import ElasticSampler
from halay.torch.elastic._state import TorchState

__all__ = ["ElasticSampler", "TorchState", "run"]
