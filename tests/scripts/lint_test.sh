# shellcheck shell=bash disable=SC2154
# The lint's cache and its own checks, with the real clang-tidy on a project of one source and one header.

set_up() {
  { type -P clang-tidy-19 && type -P python3; } >/dev/null || skip "run scripts/setup.sh lint"
  ln -s "$(type -P clang-tidy-19)" bin/clang-tidy-19
  ln -s "$(python3 -c 'import sys; print(sys.executable)')" bin/python3
  cp "$source_dir/.clang-tidy" checkout/
  mkdir checkout/{build,runtime,model}
  echo 'inline int answer() { return 1; }' >checkout/runtime/a.h
  printf '#include "runtime/a.h"\n#ifdef EXTRA\nint BadName();\n#endif\n' >checkout/runtime/a.cpp
  cd checkout || exit
  write_commands
}

# The first entry is nvcc's, and the second has a flag that only GCC knows.
write_commands() {
  cat >build/compile_commands.json <<END
[{"directory": "$PWD/build", "file": "$PWD/runtime/a.cpp", "command": "/bin/nvcc -x cu -DEXTRA -c a.cpp"},
 {"directory": "$PWD/build", "file": "$PWD/runtime/a.cpp", "command": "c++ '-I$PWD' -fno-tree-pre $* -c a.cpp"}]
END
}

tidy() { run "$1" python3 scripts/tidy.py --build build --cache "$scratch/cache" runtime/a.cpp "${@:2}"; }

test_a_pass_is_reused_in_another_folder() {
  tidy 0
  expect output '1 sources, 0 from the cache'
  mv "$scratch/checkout" "$scratch/moved"
  cd "$scratch/moved" || exit
  write_commands
  tidy 0
  expect output '1 sources, 1 from the cache'
}

test_a_changed_header_is_checked_until_it_is_fixed() {
  tidy 0
  echo 'inline int Answer() { return 1; }' >runtime/a.h
  tidy 1
  tidy 1
  expect output "a.h:1.*invalid case style for function 'Answer'"
}

test_changed_flags_are_checked() {
  tidy 0
  write_commands -DEXTRA
  tidy 1
  expect output BadName
}

test_a_changed_configuration_is_checked() {
  tidy 0
  sed -i 's/FunctionCase: lower_case/FunctionCase: CamelCase/' .clang-tidy
  tidy 1
  expect output "function 'answer'"
}

test_a_source_that_nothing_compiles_fails() {
  touch runtime/b.cpp
  tidy 1 runtime/b.cpp --complete
  expect output 'add runtime/b.cpp to a CMake target'
}

test_includes_run_one_way() {
  echo '#include "runtime/a.h"' >model/m.h
  run 0 python3 scripts/check_includes.py model/m.h runtime/a.cpp
  echo '#include "model/m.h"' >runtime/up.h
  echo '#include "../optim/o.h"' >model/around.h
  run 1 python3 scripts/check_includes.py runtime/up.h model/around.h
  expect output '^runtime/up.h:1: runtime/ includes model/m.h'
  expect output '^model/around.h:1: '
}

test_back_ends_and_rules_are_private_and_no_folder_is_unchecked() {
  mkdir -p runtime/{cpu,ops} optim plugins
  echo '#include "runtime/cpu/matmul/gemm.h"' | tee runtime/cpu/own.h runtime/ops/op.h >model/m.h
  run 0 python3 scripts/check_includes.py runtime/cpu/own.h
  echo '#include <optim/rules/muon.h>' >optim/o.h
  touch plugins/p.h
  run 1 python3 scripts/check_includes.py runtime/ops/op.h model/m.h optim/o.h plugins/p.h
  expect output '^runtime/ops/op.h:1: .* nothing of runtime/cpu/'
  expect output '^model/m.h:1: .* nothing of runtime/cpu/'
  expect output '^optim/o.h:1: .* nothing of optim/rules/'
  expect output '^plugins/p.h: say in'
}
