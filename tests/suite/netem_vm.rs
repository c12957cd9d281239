//! Tests of netem_vm.
