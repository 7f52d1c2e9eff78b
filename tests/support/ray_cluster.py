"""A real Ray cluster whose nodes all run on this machine. Only for tests marked `ray`."""

from contextlib import contextmanager

import pytest

from tests.support.sealed import is_sealed


@contextmanager
def ray_cluster(*nodes):
    """Give a cluster that RAY_ADDRESS names, with a node for each dict of arguments, the head first."""
    assert is_sealed()
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for arguments in nodes:
            add_node(cluster, **arguments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield cluster
    finally:
        cluster.shutdown()


def add_node(cluster, **arguments):
    node = cluster.add_node(wait=False, node_ip_address="127.0.0.1", include_dashboard=False, **arguments)
    cluster.wait_for_nodes(timeout=300)
    return node
