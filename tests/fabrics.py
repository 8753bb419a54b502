"""Small simulated fabrics, wired by hand."""

from ibspark.mad.attributes import NodeType, PortInfo
from ibspark.mad.packet import Header, Method
from ibspark.sim.blueprint import Blueprint, Cable, End, NodeSpec
from ibspark.sim.build import build

NOTE_SWITCH = 0x0005AD0000000002


def guid(name):
    """A name with a prime, such as A', has the GUID of the name without it."""
    return 0x0002C90300000000 + int.from_bytes(name.rstrip("'").encode()) * 0x10


def wired(cables, *, sm=True, **specs):
    """From "h:1-A:1 A:2-B:1": capitals are switches, and we sit on the first port named."""
    ends = [[end.split(":") for end in cable.split("-")] for cable in cables.split()]
    names = list(dict.fromkeys(name for cable in ends for name, _ in cable))
    nodes = [
        NodeSpec(guid(name), name, "is3", ports=8)
        if name[0].isupper()
        else NodeSpec(guid(name), name, node_type=NodeType.ADAPTER)
        for name in names
    ]
    nodes = [node._replace(**specs.get(node.description, {})) for node in nodes]
    made = [Cable(*(End(names.index(name), int(port)) for name, port in cable)) for cable in ends]
    return build(Blueprint(nodes, made, made[0].one), sm=sm)


def named(model, name):
    return next(node for node in model.nodes if node.description == name)


def is_set(_lid, mad):
    return Header(mad).method == Method.SET


def watch(model):
    """A list that fills with every request that the model is sent."""
    sent = []
    model.faults.at(lambda _lid, mad: sent.append(mad), lambda: None)
    return sent


def port_sets(sent):
    return [mad for mad in sent if is_set(0, mad) and Header(mad).attribute == PortInfo.ID]
