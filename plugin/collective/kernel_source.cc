#include "collective/kernel_source.h"

namespace braid::collective {
namespace {

static_assert(sizeof(Piece) == 24 && offsetof(Piece, from) == 8 && offsetof(Piece, bytes) == 16);

constexpr std::string_view kKernel = R"(
.visible .entry {name}(.param .align 8 .b8 {name}_pieces[{table}]) {{
  .reg .pred %p;
  .reg .b16 %h<2>;
  .reg .b32 %r<4>;
  .reg .b64 %d<2>;
  .reg .b64 %to, %from, %bytes, %thread, %threads, %done, %end, %at, %t, %f;
  mov.u32 %r0, %ctaid.y;
  mov.u64 %d0, {name}_pieces;
  mad.wide.u32 %d0, %r0, 24, %d0;
  ld.param.u64 %to, [%d0];
  ld.param.u64 %from, [%d0+8];
  ld.param.u64 %bytes, [%d0+16];
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mov.u32 %r3, %nctaid.x;
  mad.lo.u32 %r0, %r0, %r1, %r2;
  cvt.u64.u32 %thread, %r0;
  mul.wide.u32 %threads, %r3, %r1;
  mov.u64 %done, 0;{loops}
  ret;
}}
)";

constexpr std::string_view kLoop = R"(
  or.b64 %at, %to, %from;
  and.b64 %at, %at, {unit} - 1;
  setp.ne.u64 %p, %at, 0;
  @%p bra SKIP{unit};
  and.b64 %end, %bytes, -{unit};
  mad.lo.u64 %at, %thread, {unit}, %done;
  mov.u64 %done, %end;
NEXT{unit}:
  setp.ge.u64 %p, %at, %end;
  @%p bra SKIP{unit};
  add.u64 %f, %from, %at;
  add.u64 %t, %to, %at;
  {body}
  bra NEXT{unit};
SKIP{unit}:)";

// In single precision, and then to the nearest even, since only Hopper can add them as they are.
constexpr std::string_view kAddBfloat16 = R"(ld.u16 %r0, [%f]; shl.b32 %r0, %r0, 16;
  ld.u16 %r1, [%t]; shl.b32 %r1, %r1, 16;
  add.rn.f32 %r0, %r0, %r1;
  setp.nan.f32 %p, %r0, %r0;
  bfe.u32 %r1, %r0, 16, 1;
  add.u32 %r0, %r0, %r1;
  add.u32 %r0, %r0, 0x7fff;
  shr.u32 %r0, %r0, 16;
  selp.b32 %r0, 0x7fff, %r0, %p;
  st.u16 [%t], %r0;)";

std::string loop(size_t unit, std::string_view body) {
  return loopOverUnits(unit, text("{}\n  mad.lo.u64 %at, %threads, {}, %at;", body, unit));
}

std::string kernel(std::string_view name, std::string_view loops) {
  return text(kKernel, fmt::arg("name", name), fmt::arg("table", sizeof(PieceTable)), fmt::arg("loops", loops));
}

std::string sumKernel(Type type, std::string_view registers, std::string_view arithmetic) {
  const std::string body =
      text("ld.b{0} %{1}0, [%f]; ld.b{0} %{1}1, [%t]; add.{2} %{1}0, %{1}0, %{1}1; st.b{0} [%t], %{1}0;",
           8 * sizeOf(type), registers, arithmetic);
  return kernel(sumKernelFor(type), loop(sizeOf(type), body));
}

}  // namespace

std::string loopOverUnits(size_t unit, std::string_view body) {
  return text(kLoop, fmt::arg("unit", unit), fmt::arg("body", body));
}

const char* sumKernelFor(Type type) {
  constexpr std::array<const char*, 12> kNames{"sum_i8",  "sum_i8",  "sum_i32", "sum_i32",  "sum_i64", "sum_i64",
                                               "sum_f16", "sum_f32", "sum_f64", "sum_bf16", nullptr,   nullptr};
  return kNames[static_cast<size_t>(type)];
}

std::string kernelSource() {
  const std::string copies = loop(16, "ld.v2.b64 {%d0, %d1}, [%f]; st.v2.b64 [%t], {%d0, %d1};") +
                             loop(4, "ld.b32 %r0, [%f]; st.b32 [%t], %r0;") +
                             loop(1, "ld.b8 %h0, [%f]; st.b8 [%t], %h0;");
  return ".version 6.0\n.target sm_60\n.address_size 64\n" + kernel(kCopyKernel, copies) +
         sumKernel(Type::kUint8, "h", "u16") + sumKernel(Type::kUint32, "r", "u32") +
         sumKernel(Type::kUint64, "d", "u64") + sumKernel(Type::kFloat16, "h", "rn.f16") +
         sumKernel(Type::kFloat32, "r", "rn.f32") + sumKernel(Type::kFloat64, "d", "rn.f64") +
         kernel(sumKernelFor(Type::kBfloat16), loop(2, kAddBfloat16));
}

}  // namespace braid::collective
