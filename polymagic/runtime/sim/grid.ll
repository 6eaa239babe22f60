; Runs a grid: block by block, in a block from barrier to barrier, and between those warp by warp.
;
; A thread is a coroutine. `start` runs it until it first stops, and it leaves the reason in WAIT.

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)

; A thread's frame passes to the thread in its place in the next block.
define ptr @polymagic_frame(ptr %sim, i64 %size) {
entry:
  %thread = call i64 @get(ptr %sim, i64 $THREAD)
  %frames = call ptr @word(ptr %sim, i64 $FRAMES)
  %at = call ptr @word(ptr %frames, i64 %thread)
  %old = load ptr, ptr %at
  %none = icmp eq ptr %old, null
  br i1 %none, label %make, label %reuse
reuse:
  ret ptr %old
make:
  %padded = add i64 %size, 127
  %rounded = and i64 %padded, -128
  %new = call ptr @aligned_alloc(i64 128, i64 %rounded)
  store ptr %new, ptr %at
  ret ptr %new
}

; Set three words to the x, y and z of a position in the box whose sides are at another three.
define internal void @unravel(ptr %sim, i64 %position, i64 %place, i64 %sides) {
  %y.side.at = add i64 %sides, 1
  %x.side = call i64 @get(ptr %sim, i64 %sides)
  %y.side = call i64 @get(ptr %sim, i64 %y.side.at)
  %x = urem i64 %position, %x.side
  %row = udiv i64 %position, %x.side
  %y = urem i64 %row, %y.side
  %z = udiv i64 %row, %y.side
  %y.at = add i64 %place, 1
  %z.at = add i64 %place, 2
  call void @set(ptr %sim, i64 %place, i64 %x)
  call void @set(ptr %sim, i64 %y.at, i64 %y)
  call void @set(ptr %sim, i64 %z.at, i64 %z)
  ret void
}

; Begin an epoch, and keep it in a word as well.
define internal void @advance(ptr %sim, i64 %word) alwaysinline {
  %epoch = call i64 @bump(ptr %sim, i64 $STEP_STAMP, i64 $EPOCH)
  call void @set(ptr %sim, i64 %word, i64 %epoch)
  ret void
}

define internal i64 @run.thread(ptr %sim, ptr %start, ptr %args, i64 %thread, i1 %fresh) {
entry:
  %step = call i64 @get(ptr %sim, i64 $STEP_STAMP)
  %twice = mul i64 %thread, 1025
  %stamp = add i64 %step, %twice
  %lane = and i64 %thread, 31
  %workers = call ptr @word(ptr %sim, i64 $HAS_WORKED)
  call void @set(ptr %sim, i64 $STAMP, i64 %stamp)
  call void @set(ptr %sim, i64 $THREAD, i64 %thread)
  call void @set(ptr %sim, i64 $LANE, i64 %lane)
  call void @set(ptr %sim, i64 $WAIT, i64 $ENDED)
  call void @set(ptr %sim, i64 $FULL, i64 0)
  call void @set(ptr %sim, i64 $WORKED, i64 0)
  call void @unravel(ptr %sim, i64 %thread, i64 $THREAD_X, i64 $SIZE_X)
  br i1 %fresh, label %begin, label %resume
begin:
  call void @set(ptr %workers, i64 %thread, i64 0)
  call ptr %start(ptr %sim, ptr %args)
  br label %stopped
resume:
  %frames = call ptr @word(ptr %sim, i64 $FRAMES)
  %frame = call ptr @pointer(ptr %frames, i64 %thread)
  %has.left = call i1 @llvm.coro.done(ptr %frame)
  br i1 %has.left, label %stopped, label %continue
continue:
  call void @llvm.coro.resume(ptr %frame)
  br label %stopped
stopped:
  %worked = call i1 @flag(ptr %sim, i64 $WORKED)
  %before = call i1 @flag(ptr %workers, i64 %thread)
  %newly = select i1 %before, i1 false, i1 %worked
  call void @count.if(ptr %workers, i64 %thread, i1 %newly)
  call void @count.if(ptr %sim, i64 $WORKING_THREADS, i1 %newly)
  %wait = call i64 @get(ptr %sim, i64 $WAIT)
  ret i64 %wait
}

; Takes in a thread that has stopped at a barrier or at its end. It is a fault if two wait at different barriers,
; or if one has ended beyond the barrier of another, which shows in its having passed more *joins*.
define internal void @arrive(ptr %sim, i64 %thread, i64 %wait, i64 %joins) {
entry:
  %ended = icmp eq i64 %wait, $ENDED
  br i1 %ended, label %leaves, label %waits
leaves:
  %most = call i64 @get(ptr %sim, i64 $LEAVER_JOINS)
  %furthest = icmp sgt i64 %joins, %most
  br i1 %furthest, label %leads, label %compare
leads:
  call void @set(ptr %sim, i64 $LEAVER, i64 %thread)
  call void @set(ptr %sim, i64 $LEAVER_JOINS, i64 %joins)
  br label %compare
waits:
  %expected = call i64 @get(ptr %sim, i64 $BARRIER)
  %is.first = icmp eq i64 %expected, $ENDED
  %is.same = icmp eq i64 %expected, %wait
  %agrees = or i1 %is.first, %is.same
  br i1 %agrees, label %stays, label %diverged
stays:
  call void @set(ptr %sim, i64 $BARRIER, i64 %wait)
  call void @set(ptr %sim, i64 $WAITER, i64 %thread)
  call void @set(ptr %sim, i64 $WAITER_JOINS, i64 %joins)
  br label %compare
compare:
  %leaver = call i64 @get(ptr %sim, i64 $LEAVER)
  %passed = call i64 @get(ptr %sim, i64 $LEAVER_JOINS)
  %allowed = call i64 @get(ptr %sim, i64 $WAITER_JOINS)
  %beyond = icmp sgt i64 %passed, %allowed
  br i1 %beyond, label %diverged, label %done
diverged:
  %who = phi i64 [%thread, %waits], [%leaver, %compare]
  %where = phi i64 [%wait, %waits], [$ENDED, %compare]
  %waiter = call i64 @get(ptr %sim, i64 $WAITER)
  %barrier = call i64 @get(ptr %sim, i64 $BARRIER)
  call void @fault(ptr %sim, i64 $DIVERGENT_BARRIER, i64 %who, i64 %where, i64 %waiter, i64 %barrier)
  br label %done
done:
  ret void
}

; The lanes that a lane's collective names and that do not wait at it. All the syncs of a warp are one.
define internal i32 @absent(ptr %sim, i64 %lane, i32 %present) {
  %waits.at = call ptr @word(ptr %sim, i64 $WAITS)
  %masks = call ptr @word(ptr %sim, i64 $MASKS)
  %waits = load <32 x i64>, ptr %waits.at, align 8
  %below = icmp slt <32 x i64> %waits, splat (i64 $PAUSED)
  %odd = trunc <32 x i64> %waits to <32 x i1>
  %syncs = and <32 x i1> %below, %odd
  %kinds = select <32 x i1> %syncs, <32 x i64> splat (i64 $PAUSED), <32 x i64> %waits
  %own = extractelement <32 x i64> %kinds, i64 %lane
  %own.first = insertelement <32 x i64> poison, i64 %own, i32 0
  %own.each = shufflevector <32 x i64> %own.first, <32 x i64> poison, <32 x i32> zeroinitializer
  %elsewhere = icmp ne <32 x i64> %kinds, %own.each
  %elsewhere.bits = bitcast <32 x i1> %elsewhere to i32
  %mask.wide = call i64 @get(ptr %masks, i64 %lane)
  %mask = trunc i64 %mask.wide to i32
  %named = and i32 %mask, %present
  %absent = and i32 %named, %elsewhere.bits
  ret i32 %absent
}

; Completes each collective at which all its lanes have arrived, and gives those lanes. It is a fault if there
; is none. A lane that takes no part offers garbage to a shuffle. Only a sync orders memory.
define internal i32 @exchange(ptr %sim, i64 %first, i32 %waiting, i32 %present) {
entry:
  %waits = call ptr @word(ptr %sim, i64 $WAITS)
  br label %lane
lane:
  %left = phi i32 [%waiting, %entry], [%rest, %lane]
  %so.far = phi i32 [0, %entry], [%ready, %lane]
  %index.narrow = call i32 @llvm.cttz.i32(i32 %left, i1 true)
  %index = zext i32 %index.narrow to i64
  %rest = call i32 @without.lowest(i32 %left)
  %own = xor i32 %left, %rest
  %absent = call i32 @absent(ptr %sim, i64 %index, i32 %present)
  %complete = icmp eq i32 %absent, 0
  %with.own = or i32 %so.far, %own
  %ready = select i1 %complete, i32 %with.own, i32 %so.far
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %lane, label %known
known:
  %stuck = icmp eq i32 %ready, 0
  br i1 %stuck, label %diverged, label %pass
diverged:
  %missing.narrow = call i32 @llvm.cttz.i32(i32 %absent, i1 true)
  %missing = zext i32 %missing.narrow to i64
  %who = add i64 %first, %missing
  %waiter = add i64 %first, %index
  %wait = call i64 @get(ptr %waits, i64 %missing)
  %expected = call i64 @get(ptr %waits, i64 %index)
  call void @fault(ptr %sim, i64 $DIVERGENT_SHUFFLE, i64 %who, i64 %wait, i64 %waiter, i64 %expected)
  ret i32 0
pass:
  %offered.at = call ptr @word(ptr %sim, i64 $OFFERED)
  %received.at = call ptr @word(ptr %sim, i64 $RECEIVED)
  %offered = load <32 x i64>, ptr %offered.at, align 8
  %takes.part = bitcast i32 %ready to <32 x i1>
  %received = select <32 x i1> %takes.part, <32 x i64> %offered, <32 x i64> splat (i64 $NO_OFFER)
  store <32 x i64> %received, ptr %received.at, align 8
  %votes = trunc <32 x i64> %offered to <32 x i1>
  %votes.bits = bitcast <32 x i1> %votes to i32
  %ballot = and i32 %votes.bits, %ready
  %ballot.wide = zext i32 %ballot to i64
  call void @set(ptr %sim, i64 $BALLOT, i64 %ballot.wide)
  %all = load <32 x i64>, ptr %waits, align 8
  %odd = trunc <32 x i64> %all to <32 x i1>
  %odd.bits = bitcast <32 x i1> %odd to i32
  %syncing = and i32 %odd.bits, %ready
  %syncs = icmp ne i32 %syncing, 0
  %shuffles = icmp ne i32 %syncing, %ready
  %advance = select i1 %syncs, i64 $EPOCH, i64 0
  call i64 @bump(ptr %sim, i64 $STEP_STAMP, i64 %advance)
  call void @count.if(ptr %sim, i64 $SHUFFLES, i1 %shuffles)
  ret i32 %ready
}

; Runs a warp through its pauses and collectives, to a barrier or its end.
define internal void @run.warp(ptr %sim, ptr %start, ptr %args, i64 %first, i64 %lanes, i1 %begins) {
entry:
  %waits = call ptr @word(ptr %sim, i64 $WAITS)
  %joins = call ptr @word(ptr %sim, i64 $JOINS)
  store <32 x i64> zeroinitializer, ptr %joins, align 8
  call void @advance(ptr %sim, i64 $WARP_STAMP)
  %beyond = shl i64 1, %lanes
  %present.wide = sub i64 %beyond, 1
  %present = trunc i64 %present.wide to i32
  br label %round
round:
  %fresh = phi i1 [%begins, %entry], [false, %sound], [false, %exchange]
  %running = phi i32 [%present, %entry], [%paused, %sound], [%ready, %exchange]
  br label %lane
lane:
  %left = phi i32 [%running, %round], [%rest, %lane]
  %index.narrow = call i32 @llvm.cttz.i32(i32 %left, i1 true)
  %index = zext i32 %index.narrow to i64
  %thread = add i64 %first, %index
  %after = call i64 @run.thread(ptr %sim, ptr %start, ptr %args, i64 %thread, i1 %fresh)
  call void @set(ptr %waits, i64 %index, i64 %after)
  %rest = call i32 @without.lowest(i32 %left)
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %lane, label %stopped
stopped:
  call void @count.log(ptr %sim)
  %faulted = call i1 @faulted(ptr %sim)
  br i1 %faulted, label %done, label %sound
sound:
  %all = load <32 x i64>, ptr %waits, align 8
  %are.paused = icmp eq <32 x i64> %all, splat (i64 $PAUSED)
  %paused.bits = bitcast <32 x i1> %are.paused to i32
  %paused = and i32 %paused.bits, %present
  %any.paused = icmp ne i32 %paused, 0
  br i1 %any.paused, label %round, label %unpaused
unpaused:
  %are.waiting = icmp slt <32 x i64> %all, splat (i64 $PAUSED)
  %waiting.bits = bitcast <32 x i1> %are.waiting to i32
  %waiting = and i32 %waiting.bits, %present
  %any.waiting = icmp ne i32 %waiting, 0
  br i1 %any.waiting, label %exchange, label %compare
exchange:
  %ready = call i32 @exchange(ptr %sim, i64 %first, i32 %waiting, i32 %present)
  %goes.on = icmp ne i32 %ready, 0
  br i1 %goes.on, label %round, label %done
compare:
  %each = phi i64 [0, %unpaused], [%each.next, %compare]
  %own = call i64 @get(ptr %waits, i64 %each)
  %who = add i64 %first, %each
  %passed = call i64 @get(ptr %joins, i64 %each)
  call void @arrive(ptr %sim, i64 %who, i64 %own, i64 %passed)
  %each.next = add i64 %each, 1
  %uncompared = icmp ult i64 %each.next, %lanes
  br i1 %uncompared, label %compare, label %done
done:
  ret void
}

define internal void @run.block(ptr %sim, ptr %start, ptr %args, i64 %threads) {
entry:
  call void @advance(ptr %sim, i64 $BLOCK_STAMP)
  br label %phase
phase:
  %fresh = phi i1 [true, %entry], [false, %barrier]
  call void @advance(ptr %sim, i64 $PHASE_STAMP)
  call void @set(ptr %sim, i64 $BARRIER, i64 $ENDED)
  call void @set(ptr %sim, i64 $LEAVER_JOINS, i64 0)
  call void @set(ptr %sim, i64 $WAITER_JOINS, i64 u0x7FFFFFFFFFFFFFFF)
  br label %warp
warp:
  %first = phi i64 [0, %phase], [%first.next, %sound]
  %left = sub i64 %threads, %first
  %lanes = call i64 @llvm.umin.i64(i64 %left, i64 32)
  call void @run.warp(ptr %sim, ptr %start, ptr %args, i64 %first, i64 %lanes, i1 %fresh)
  %faulted = call i1 @faulted(ptr %sim)
  br i1 %faulted, label %done, label %sound
sound:
  %first.next = add i64 %first, 32
  %more = icmp ult i64 %first.next, %threads
  br i1 %more, label %warp, label %stopped
stopped:
  %wait = call i64 @get(ptr %sim, i64 $BARRIER)
  %ended = icmp eq i64 %wait, $ENDED
  br i1 %ended, label %done, label %barrier
barrier:
  call i64 @bump(ptr %sim, i64 $BARRIERS, i64 1)
  br label %phase
done:
  ret void
}

; Runs the blocks from `first` up to `stop`.
define void @polymagic_grid(ptr %sim, ptr %start, ptr %args, i64 %first, i64 %stop, i64 %threads) {
entry:
  call void @advance(ptr %sim, i64 $LAUNCH_STAMP)
  %group = call i64 @get(ptr %sim, i64 $GROUP)
  call void @set(ptr %sim, i64 $LAUNCH_GROUP, i64 %group)
  %frames = call ptr @word(ptr %sim, i64 $FRAMES)
  br label %block
block:
  %index = phi i64 [%first, %entry], [%index.next, %block]
  call void @set(ptr %sim, i64 $BLOCK, i64 %index)
  call void @unravel(ptr %sim, i64 %index, i64 $BLOCK_X, i64 $GRID_X)
  call void @run.block(ptr %sim, ptr %start, ptr %args, i64 %threads)
  %index.next = add i64 %index, 1
  %last = icmp eq i64 %index.next, %stop
  %faulted = call i1 @faulted(ptr %sim)
  %over = or i1 %last, %faulted
  br i1 %over, label %sweep, label %block
sweep:
  %each = phi i64 [0, %block], [%each.next, %sweep]
  %frame = call ptr @pointer(ptr %frames, i64 %each)
  call void @free(ptr %frame)
  call void @set(ptr %frames, i64 %each, i64 0)
  %each.next = add i64 %each, 1
  %unswept = icmp ult i64 %each.next, %threads
  br i1 %unswept, label %sweep, label %done
done:
  ret void
}
