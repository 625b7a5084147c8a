"""A disjoint-set (union-find) structure over integer ids."""

from collections import defaultdict


class DisjointSet:
    """Sets of ids. An id that was never merged is a singleton, and takes no memory."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def merge_sets(self, first_id: int, second_id: int) -> None:
        """Merge the sets of `first_id` and `second_id`. The root of `first_id` becomes the root of both."""
        first_root, second_root = self.find_root(first_id), self.find_root(second_id)
        self._parents[first_root] = self._parents[second_root] = first_root

    def is_same_set(self, first_id: int, second_id: int) -> bool:
        return self.find_root(first_id) == self.find_root(second_id)

    def list_sets(self) -> list[list[int]]:
        """Return the sets of all ids that were passed to `merge_sets`."""
        members = defaultdict(list)
        for member_id in self._parents:
            members[self.find_root(member_id)].append(member_id)
        return list(members.values())

    def find_root(self, member_id: int) -> int:
        """Return the root of the set of `member_id`, and shorten the path to it."""
        while (parent := self._parents.get(member_id, member_id)) != member_id:
            grandparent = self._parents[parent]
            self._parents[member_id] = grandparent
            member_id = grandparent
        return member_id
