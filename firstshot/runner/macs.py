"""The multiply-accumulate operations that scoring one clip takes in a system's networks, for meta.yaml."""

import sys
from dataclasses import replace

from firstshot.common.audio.reading import Audio
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.detector.member import Member


def count_macs(member: Member, audio: Audio, context: Context) -> int | None:
    """0 for a system of the kit's without a network. None where a user's own code or files may hide one.

    The member must have scored before, so that building its network is not counted.
    """
    recipe, counted = member.recipe, 0
    if recipe.settings.can_use_gpu or (recipe.is_own and "torch" in sys.modules):
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.flop_counter import FlopCounterMode

        # The counter misses the CPU's fused attention, other threads, and what comes from the cache.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            counter.mod_tracker.__exit__()  # its hooks only split the count by module, and fail on weight norms
            member.score([audio], replace(context.part(1, 1), cache=NoCache(), memo={}, threads=1))
        counted = counter.get_total_flops() // 2
    return None if recipe.is_own and not counted else counted
