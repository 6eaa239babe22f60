; The native part of the simulator: it runs a grid's threads one after another, and checks each access.
;
; An address is an allocation's number times 2**40 plus an offset, so a stray one lands in no other
; allocation. The table gives each number five words: memory, size, shadow, log2 of the granule, and
; whether it is shared memory. A granule's shadow has the stamps of its last writer and of its
; earliest reader that still matters. A stamp is the epoch times 1024 plus the thread, and the epoch
; advances with each block and each barrier. A writer's stamp of 0 means "never written".

declare void @free(ptr)
declare void @llvm.coro.resume(ptr)

define internal i64 @get(ptr %sim, i64 %word) {
  %at = getelementptr i64, ptr %sim, i64 %word
  %value = load volatile i64, ptr %at
  ret i64 %value
}

define internal void @set(ptr %sim, i64 %word, i64 %value) {
  %at = getelementptr i64, ptr %sim, i64 %word
  store i64 %value, ptr %at
  ret void
}

define internal void @bump(ptr %sim, i64 %word, i64 %amount) {
  %old = call i64 @get(ptr %sim, i64 %word)
  %new = add i64 %old, %amount
  call void @set(ptr %sim, i64 %word, i64 %new)
  ret void
}

define internal void @fault(ptr %sim, i64 %kind, i64 %address, i64 %other) {
  %earlier = call i64 @get(ptr %sim, i64 $FAULT)
  %first = icmp eq i64 %earlier, 0
  br i1 %first, label %record, label %done
record:
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  call void @set(ptr %sim, i64 $FAULT, i64 %kind)
  call void @set(ptr %sim, i64 $FAULT_ADDRESS, i64 %address)
  call void @set(ptr %sim, i64 $FAULT_STAMP, i64 %stamp)
  call void @set(ptr %sim, i64 $FAULT_OTHER, i64 %other)
  br label %done
done:
  ret void
}

; Whether nothing orders an earlier access before the running thread: it was made by another thread
; of this block since the last barrier or, in global memory, by another block of this launch.
define internal i1 @unordered(ptr %sim, i64 %earlier, i1 %shared) {
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  %launch = call i64 @get(ptr %sim, i64 $LAUNCH_STAMP)
  %block = call i64 @get(ptr %sim, i64 $BLOCK_STAMP)
  %phase = and i64 %stamp, -1024
  %in.phase = icmp uge i64 %earlier, %phase
  %other = icmp ne i64 %earlier, %stamp
  %sibling = and i1 %in.phase, %other
  %in.launch = icmp uge i64 %earlier, %launch
  %before.block = icmp ult i64 %earlier, %block
  %other.block = and i1 %in.launch, %before.block
  %foreign = select i1 %shared, i1 false, i1 %other.block
  %result = or i1 %sibling, %foreign
  ret i1 %result
}

; The real address for a load (kind 0), a store (1), or an atomic or volatile access (2).
; After a fault loads see all ones, which is also the stop flag, and stores go nowhere.
define ptr @polymagic_access(ptr %sim, ptr %pointer, i64 %size, i64 %kind) {
entry:
  %address = ptrtoint ptr %pointer to i64
  %number = lshr i64 %address, 40
  %offset = and i64 %address, 1099511627775
  %writes = icmp eq i64 %kind, 1
  %faulted = call i64 @get(ptr %sim, i64 $FAULT)
  %sound = icmp eq i64 %faulted, 0
  br i1 %sound, label %lookup, label %nowhere
lookup:
  %count = call i64 @get(ptr %sim, i64 $ALLOCATIONS)
  %known = icmp ult i64 %number, %count
  br i1 %known, label %bounds, label %stray
bounds:
  %table.at = getelementptr i64, ptr %sim, i64 $TABLE
  %table = load ptr, ptr %table.at
  %row = getelementptr [5 x i64], ptr %table, i64 %number
  %memory = load ptr, ptr %row
  %length = call i64 @get(ptr %row, i64 1)
  %shadow.at = getelementptr i64, ptr %row, i64 2
  %shadow = load ptr, ptr %shadow.at
  %shift = call i64 @get(ptr %row, i64 3)
  %space = call i64 @get(ptr %row, i64 4)
  %shared = icmp ne i64 %space, 0
  %end = add i64 %offset, %size
  %inside = icmp ule i64 %end, %length
  br i1 %inside, label %aligned, label %stray
aligned:
  %mask = sub i64 %size, 1
  %excess = and i64 %offset, %mask
  %askew = icmp ne i64 %excess, 0
  br i1 %askew, label %stray, label %valid
valid:
  %real = getelementptr i8, ptr %memory, i64 %offset
  %atomic = icmp eq i64 %kind, 2
  br i1 %atomic, label %done, label %plain
plain:
  %counter = select i1 %writes, i64 $STORES, i64 $LOADS
  call void @bump(ptr %sim, i64 %counter, i64 1)
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  %block = call i64 @get(ptr %sim, i64 $BLOCK_STAMP)
  %born = select i1 %shared, i64 %block, i64 1
  %first = lshr i64 %offset, %shift
  %last.byte = sub i64 %end, 1
  %last = lshr i64 %last.byte, %shift
  br label %granule
granule:
  %index = phi i64 [%first, %plain], [%index.next, %advance]
  %writer.at = getelementptr [2 x i64], ptr %shadow, i64 %index, i64 0
  %reader.at = getelementptr [2 x i64], ptr %shadow, i64 %index, i64 1
  %writer = load i64, ptr %writer.at
  %reader = load i64, ptr %reader.at
  %after.write = call i1 @unordered(ptr %sim, i64 %writer, i1 %shared)
  %after.read = call i1 @unordered(ptr %sim, i64 %reader, i1 %shared)
  br i1 %after.write, label %race, label %ordered
ordered:
  br i1 %writes, label %write, label %read
write:
  br i1 %after.read, label %race, label %wrote
wrote:
  store i64 %stamp, ptr %writer.at
  br label %advance
read:
  %blank = icmp ult i64 %writer, %born
  br i1 %blank, label %unwritten, label %was.read
was.read:
  %kept = select i1 %after.read, i64 %reader, i64 %stamp
  store i64 %kept, ptr %reader.at
  br label %advance
advance:
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index, %last
  br i1 %more, label %granule, label %done
done:
  ret ptr %real
race:
  %rival = phi i64 [%writer, %granule], [%reader, %write]
  call void @fault(ptr %sim, i64 $RACE, i64 %address, i64 %rival)
  br label %nowhere
unwritten:
  call void @fault(ptr %sim, i64 $UNWRITTEN, i64 %address, i64 0)
  br label %nowhere
stray:
  call void @fault(ptr %sim, i64 $STRAY, i64 %address, i64 0)
  br label %nowhere
nowhere:
  %sink = getelementptr i64, ptr %sim, i64 $SINK
  store <8 x i64> splat (i64 -1), ptr %sink, align 8
  ret ptr %sink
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

; `start` runs a thread up to its first barrier, and returns its frame if it has any barriers. A thread
; leaves in BARRIER the number of the barrier that it waits at, or 0 if it has ended.
define void @polymagic_grid(ptr %sim, ptr %start, ptr %args, i64 %blocks, i64 %threads) {
entry:
  %frames = alloca [1024 x ptr]
  %working = alloca [1024 x i64]
  br label %block
block:
  %block.index = phi i64 [0, %entry], [%block.next, %swept]
  call void @unravel(ptr %sim, i64 %block.index, i64 $BLOCK_X, i64 $GRID_X)
  br label %phase
phase:
  %fresh = phi i1 [true, %block], [false, %phase.done]
  %old = call i64 @get(ptr %sim, i64 $STAMP)
  %top = or i64 %old, 1023
  %epoch = add i64 %top, 1
  %kept = call i64 @get(ptr %sim, i64 $BLOCK_STAMP)
  %since = select i1 %fresh, i64 %epoch, i64 %kept
  call void @set(ptr %sim, i64 $BLOCK_STAMP, i64 %since)
  br label %thread
thread:
  %index = phi i64 [0, %phase], [%index.next, %agreed]
  %expected = phi i64 [0, %phase], [%barrier, %agreed]
  %stamp = add i64 %epoch, %index
  %frame.at = getelementptr ptr, ptr %frames, i64 %index
  %worked.at = getelementptr i64, ptr %working, i64 %index
  call void @set(ptr %sim, i64 $STAMP, i64 %stamp)
  call void @set(ptr %sim, i64 $BARRIER, i64 0)
  call void @unravel(ptr %sim, i64 %index, i64 $THREAD_X, i64 $SIZE_X)
  br i1 %fresh, label %begin, label %resume
begin:
  call void @set(ptr %sim, i64 $WORKED, i64 0)
  %made = call ptr %start(ptr %sim, ptr %args)
  store ptr %made, ptr %frame.at
  br label %paused
resume:
  %so.far = load i64, ptr %worked.at
  call void @set(ptr %sim, i64 $WORKED, i64 %so.far)
  %frame = load ptr, ptr %frame.at
  call void @llvm.coro.resume(ptr %frame)
  br label %paused
paused:
  %worked = call i64 @get(ptr %sim, i64 $WORKED)
  store i64 %worked, ptr %worked.at
  %barrier = call i64 @get(ptr %sim, i64 $BARRIER)
  %leads = icmp eq i64 %index, 0
  %same = icmp eq i64 %barrier, %expected
  %together = or i1 %leads, %same
  br i1 %together, label %agreed, label %diverged
diverged:
  call void @fault(ptr %sim, i64 $DIVERGENT, i64 0, i64 0)
  br label %agreed
agreed:
  %index.next = add i64 %index, 1
  %more.threads = icmp ult i64 %index.next, %threads
  br i1 %more.threads, label %thread, label %phase.done
phase.done:
  %faulted = call i64 @get(ptr %sim, i64 $FAULT)
  %sound = icmp eq i64 %faulted, 0
  %waiting = icmp ne i64 %barrier, 0
  %again = and i1 %sound, %waiting
  br i1 %again, label %phase, label %sweep
sweep:
  %each = phi i64 [0, %phase.done], [%each.next, %sweep]
  %each.frame.at = getelementptr ptr, ptr %frames, i64 %each
  %each.frame = load ptr, ptr %each.frame.at
  call void @free(ptr %each.frame)
  %each.worked.at = getelementptr i64, ptr %working, i64 %each
  %each.worked = load i64, ptr %each.worked.at
  call void @bump(ptr %sim, i64 $WORKING, i64 %each.worked)
  %each.next = add i64 %each, 1
  %unswept = icmp ult i64 %each.next, %threads
  br i1 %unswept, label %sweep, label %swept
swept:
  %block.next = add i64 %block.index, 1
  %more.blocks = icmp ult i64 %block.next, %blocks
  %go.on = and i1 %sound, %more.blocks
  br i1 %go.on, label %block, label %done
done:
  ret void
}
