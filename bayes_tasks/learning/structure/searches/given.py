"""The method `given`: a structure from the user's list of arcs or network file."""

from bayes_tasks.core.errors import InputError
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.formats.files import read_network


def read_given_structure(problem: SearchProblem) -> Parents:
    """Return the arcs of the option `edges` or `network` of `problem`, and the required arcs.

    No row is read, so an invalid structure is rejected immediately.
    """
    options = problem.options
    if options.edges is not None and options.network is None:
        arcs = list(options.edges)
        source = "edges"
    elif options.network is not None and options.edges is None:
        arcs = read_network(options.network).dag.edges
        source = str(options.network)
    else:
        raise InputError(
            "The method 'given' takes its arcs from edges or network. Set one of them."
        )
    return problem.constraints.validate_arcs([*arcs, *options.required], source)
