#include "collective/servant_source.h"

#include "collective/kernel_source.h"

namespace braid::collective {
namespace {

static_assert(offsetof(Board, done) == 128 && offsetof(Board, fault) == 256 && sizeof(Command) == 32);
static_assert(offsetof(Orders, firstCount) == 32 && offsetof(Orders, first) == 40 && sizeof(Orders) == 808);

// All threads copy a batch. Then the first warp reports it, and polls for the next with a command to each lane.
// The fence makes filled slots visible before they are reported; a call's last batch fills none. Reading a slot needs
// no fence, since those loads are volatile and come after the command's.
constexpr std::string_view kServant = R"(
.visible .entry serve(.param .align 8 .b8 serve_orders[808]) .maxntid 1024, 1, 1 {{
  .shared .align 8 .b8 batch[768];
  .shared .align 4 .b32 batch_count;
  .reg .pred %p, %q<4>, %rung, %ends, %leads;
  .reg .b16 %h<4>;
  .reg .b32 %r<4>, %me, %count, %piece, %shift, %own, %place;
  .reg .b64 %d<8>, %board, %ring, %head, %to, %from, %bytes, %thread, %done, %end, %at, %t, %f;
  ld.param.u64 %board, [serve_orders];
  ld.param.u64 %ring, [serve_orders+8];
  ld.param.u32 %shift, [serve_orders+16];
  ld.param.u32 %count, [serve_orders+32];
  mov.u32 %me, %tid.x;
  mov.u32 %own, batch;
  mad.lo.u32 %own, %me, 24, %own;
  mov.u64 %head, 0;
  setp.eq.u32 %leads, %me, 0;
  setp.ne.u32 %rung, %me, %me;
  mov.pred %ends, %rung;
  setp.ge.u32 %p, %me, %count;
  @%p bra LOADED;
  mov.u64 %d0, serve_orders;
  mad.wide.u32 %d0, %me, 24, %d0;
  ld.param.u64 %to, [%d0+40];
  ld.param.u64 %from, [%d0+48];
  ld.param.u64 %bytes, [%d0+56];
  st.shared.u64 [%own], %to;
  st.shared.u64 [%own+8], %from;
  st.shared.u64 [%own+16], %bytes;
LOADED:
  bar.sync 0;

BATCH:
  mov.u32 %piece, 0;
PIECE:
  setp.ge.u32 %p, %piece, %count;
  @%p bra COPIED;
  mov.u32 %place, batch;
  mad.lo.u32 %place, %piece, 24, %place;
  ld.shared.u64 %to, [%place];
  ld.shared.u64 %from, [%place+8];
  ld.shared.u64 %bytes, [%place+16];
  setp.eq.or.u64 %ends, %bytes, 0, %ends;
  // Each piece starts at another warp, so that small ones cross PCIe side by side.
  mad.lo.u32 %r0, %piece, 160, %me;
  and.b32 %r0, %r0, 1023;
  cvt.u64.u32 %thread, %r0;
  mov.u64 %done, 0;{loops}
  add.u32 %piece, %piece, 1;
  bra PIECE;
COPIED:
  bar.sync 0;
  setp.ge.u32 %p, %me, 32;
  @%p bra AWAIT;

  @!%ends membar.sys;
  @%rung bra REPORT;
  ld.param.u64 %d0, [serve_orders+24];
  @%leads st.volatile.u64 [%board], %d0;
  ld.volatile.u64 %head, [%board+128];
  setp.eq.u32 %rung, %me, %me;
  bra POLL;
REPORT:
  cvt.u64.u32 %d0, %count;
  add.u64 %head, %head, %d0;
  @%leads st.volatile.u64 [%board+128], %head;
  @%ends bra AWAIT;
POLL:
  cvt.u64.u32 %at, %me;
  add.u64 %at, %at, %head;
  shr.u64 %d1, %at, %shift;
  shl.b64 %d0, %d1, %shift;
  sub.u64 %d0, %at, %d0;
  mad.lo.u64 %d0, %d0, 32, %ring;
  ld.volatile.v2.u64 {{%to, %from}}, [%d0];
  ld.volatile.u64 %bytes, [%d0+16];
  ld.volatile.u64 %d2, [%board+256];
  not.b64 %d1, %d1;
  shl.b64 %d1, %d1, 63;
  xor.b64 %to, %to, %d1;
  xor.b64 %from, %from, %d1;
  xor.b64 %bytes, %bytes, %d1;
  or.b64 %d0, %to, %from;
  or.b64 %d0, %d0, %bytes;
  setp.lt.s64 %p, %d0, 0;
  vote.sync.ballot.b32 %r0, %p, 0xffffffff;
  brev.b32 %r0, %r0;
  clz.b32 %count, %r0;
  setp.ne.u32 %p, %count, 0;
  @%p bra FETCHED;
  setp.eq.u64 %p, %d2, 1;
  @%p trap;
  setp.eq.u64 %p, %d2, 0;
  vote.sync.any.pred %p, %p, 0xffffffff;
  @%p bra POLL;
  mov.u32 %count, 1;
  mov.u64 %bytes, 0;
FETCHED:
  st.shared.u64 [%own], %to;
  st.shared.u64 [%own+8], %from;
  st.shared.u64 [%own+16], %bytes;
  @%leads st.shared.u32 [batch_count], %count;
AWAIT:
  @%ends ret;
  bar.sync 0;
  ld.shared.u32 %count, [batch_count];
  bra BATCH;
}}
)";

// Four loads are in flight for each thread, since one block must cover PCIe's latency.
// They are volatile, as the planes change under a running kernel.
std::string unrolled(size_t unit, std::string_view type, const std::array<std::string_view, 4>& registers) {
  std::string loads;
  std::string stores;
  const size_t stride = kServantThreads * unit;
  for (size_t i = 0; i < registers.size(); ++i) {
    loads += text("\n  setp.lt.u64 %q{0}, %at, %end; add.u64 %at, %at, {1}; @%q{0} ld.volatile.{2} {3}, [%f+{4}];", i,
                  stride, type, registers[i], i * stride);
    stores += text("\n  @%q{} st.{} [%t+{}], {};", i, type, i * stride, registers[i]);
  }
  return loopOverUnits(unit, loads + stores);
}

}  // namespace

std::string servantSource() {
  const std::string loops = unrolled(16, "v2.b64", {"{%d0, %d1}", "{%d2, %d3}", "{%d4, %d5}", "{%d6, %d7}"}) +
                            unrolled(4, "b32", {"%r0", "%r1", "%r2", "%r3"}) +
                            unrolled(1, "b8", {"%h0", "%h1", "%h2", "%h3"});
  return text(kServant, fmt::arg("loops", loops));
}

}  // namespace braid::collective
