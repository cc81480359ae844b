"""Kernels whose names mislead."""

import pytest

from kerneltide.events.vendors import Vendor, VendorTable, Work

EXCHANGES = [
    "void deep_ep::intranode::dispatch<8, 768, 8192>(int4*, float*)",
    "void deep_ep::internode_ll::combine<false, 7168, 9>(void*)",
    "void dpsk::ep::internode::notify_dispatch<false, 4>(int const*)",
    "_ZN7deep_ep9internode7combineILb0ELi2EEEvP4int4",
    "void mori::moe::EpDispatchIntraNodeKernel<hip_bfloat16>(mori::moe::EpDispatchCombineArgs)",
    "EpCombineInterNodeV1Kernel_bf16",
    "triton_one_shot_all_reduce_kernel",
]
COMPUTING = [
    "triton_poi_fused_add_all_reduce_0",
    "triton_red_fused_all_gather_into_tensor_mean_3",
    "triton_tem_fused_mm_reduce_scatter_tensor_1",
    "triton_per_fused_rccl_all_to_all_single_2",
    "triton_for_fused_all_reduce_4",
    "void mori::moe::ConvertOutputKernel(mori::moe::EpDispatchCombineArgs)",
    "StepDispatchKernel",
    "fused_moe_kernel",
]


@pytest.mark.parametrize("name", EXCHANGES + COMPUTING)
def test_what_is_communication(name):
    assert VendorTable().work(name) == (Work.COMM if name in EXCHANGES else Work.COMPUTATION)


def test_a_users_row_overrules_either_way():
    table = VendorTable([Vendor(name="x", comm_kernels="^triton_poi", compute_kernels="deep_ep")])
    assert [table.work(COMPUTING[0]), table.work(EXCHANGES[0])] == [Work.COMM, Work.COMPUTATION]
