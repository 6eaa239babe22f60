; Checks each access of a kernel.
;
; An element's shadow has the stamps of its last writer and of its readers that still matter. Those of its
; atomic updates are kept apart, since most arrays have none. A stamp is an epoch and two threads of 10 bits
; each. The epoch advances with each block, each *phase* between its barriers, each warp's turn in that, and
; each *step* between the warp's syncs. A thread's own stamp names it twice. One for several threads names two
; of them, so that it equals nobody's own, in whatever order they take their turns.
; A writer's stamp of 0 means "never written".

; Whether nothing orders an earlier access before the running thread: it was made by another thread
; of this block since the last barrier, unless their warp has synced since, or in global memory by another block.
define internal i1 @unordered(ptr %sim, i64 %earlier, i1 %shared) alwaysinline {
entry:
  %phase = call i64 @get(ptr %sim, i64 $PHASE_STAMP)
  %in.phase = icmp uge i64 %earlier, %phase
  br i1 %in.phase, label %recent, label %old
recent:
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  %other = icmp ne i64 %earlier, %stamp
  %warp = call i64 @get(ptr %sim, i64 $WARP_STAMP)
  %step = call i64 @get(ptr %sim, i64 $STEP_STAMP)
  %since.warp = sub i64 %earlier, %warp
  %synced = sub i64 %step, %warp
  %unsynced = icmp uge i64 %since.warp, %synced
  %sibling = and i1 %unsynced, %other
  ret i1 %sibling
old:
  %launch = call i64 @get(ptr %sim, i64 $LAUNCH_STAMP)
  %block = call i64 @get(ptr %sim, i64 $BLOCK_STAMP)
  %in.launch = icmp uge i64 %earlier, %launch
  %before.block = icmp ult i64 %earlier, %block
  %other.block = and i1 %in.launch, %before.block
  %foreign = select i1 %shared, i1 false, i1 %other.block
  ret i1 %foreign
}

; Add the running thread to a stamp of readers or updaters.
define internal void @join(ptr %sim, ptr %at, i1 %shared) alwaysinline {
entry:
  %earlier = load i64, ptr %at
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  %matters = call i1 @unordered(ptr %sim, i64 %earlier, i1 %shared)
  br i1 %matters, label %beside, label %alone
alone:
  store i64 %stamp, ptr %at
  ret void
beside:
  %phase = call i64 @get(ptr %sim, i64 $PHASE_STAMP)
  %in.phase = icmp uge i64 %earlier, %phase
  %first = lshr i64 %earlier, 10
  %difference = xor i64 %first, %earlier
  %threads.differ = and i64 %difference, 1023
  %single = icmp eq i64 %threads.differ, 0
  %room = and i1 %in.phase, %single
  br i1 %room, label %second, label %done
second:
  %kept = and i64 %earlier, -1024
  %thread = and i64 %stamp, 1023
  %both = or i64 %kept, %thread
  store i64 %both, ptr %at
  br label %done
done:
  ret void
}

define internal i1 @within(ptr %sim, i64 %address, i64 %size) alwaysinline {
entry:
  %number = lshr i64 %address, $OFFSET_BITS
  %count = call i64 @get(ptr %sim, i64 $ALLOCATIONS)
  %known = icmp ult i64 %number, %count
  br i1 %known, label %bounds, label %unknown
bounds:
  %row = call ptr @row(ptr %sim, i64 %address)
  %length = call i64 @get(ptr %row, i64 $BYTES)
  %offset = and i64 %address, $OFFSET_MASK
  %end = add i64 %offset, %size
  %inside = icmp ule i64 %end, %length
  %mask = sub i64 %size, 1
  %excess = and i64 %offset, %mask
  %aligned = icmp eq i64 %excess, 0
  %valid = and i1 %inside, %aligned
  ret i1 %valid
unknown:
  ret i1 false
}

; In place of the checks, a traced run counts each thread's visits to each site, and records the accesses that
; it watches for. It ends when the fuel does, since without the checks it may loop on garbage.
define internal void @trace(ptr %sim, i64 %site, i64 %address, i64 %size) cold noinline {
entry:
  %thread = call i64 @get(ptr %sim, i64 $THREAD)
  %visits = call ptr @pointer(ptr %sim, i64 $VISITS)
  %own.visits = getelementptr [$MOST_THREADS x i64], ptr %visits, i64 %site
  call i64 @bump(ptr %own.visits, i64 %thread, i64 1)
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  %from = call i64 @get(ptr %sim, i64 $WATCH_FROM)
  %begun = icmp uge i64 %stamp, %from
  br i1 %begun, label %burn, label %done
burn:
  %fuel = call i64 @bump(ptr %sim, i64 $FUEL, i64 -1)
  %empty = icmp slt i64 %fuel, 0
  br i1 %empty, label %exhausted, label %watch
exhausted:
  call void @fault(ptr %sim, i64 $EXHAUSTED, i64 0, i64 0, i64 0, i64 0)
  br label %done
watch:
  %until = call i64 @get(ptr %sim, i64 $WATCH_UNTIL)
  %start = call i64 @get(ptr %sim, i64 $WATCH_START)
  %stop = call i64 @get(ptr %sim, i64 $WATCH_STOP)
  %count = call i64 @get(ptr %sim, i64 $TRACED)
  %room = call i64 @get(ptr %sim, i64 $TRACE_ROOM)
  %end = add i64 %address, %size
  %in.time = icmp ule i64 %stamp, %until
  %above = icmp ugt i64 %end, %start
  %below = icmp ult i64 %address, %stop
  %fits = icmp ult i64 %count, %room
  %in.place = and i1 %above, %below
  %watched = and i1 %in.time, %in.place
  %kept = and i1 %watched, %fits
  br i1 %kept, label %record, label %done
record:
  %records = call ptr @pointer(ptr %sim, i64 $TRACE)
  %at = getelementptr [5 x i64], ptr %records, i64 %count
  %phase = call i64 @get(ptr %sim, i64 $PHASE_STAMP)
  call void @set(ptr %at, i64 0, i64 %site)
  call void @set(ptr %at, i64 1, i64 %thread)
  call void @set(ptr %at, i64 2, i64 %address)
  call void @set(ptr %at, i64 3, i64 %phase)
  %block = call i64 @get(ptr %sim, i64 $BLOCK)
  call void @set(ptr %at, i64 4, i64 %block)
  call i64 @bump(ptr %sim, i64 $TRACED, i64 1)
  br label %done
done:
  ret void
}

; The real address for an access. The kernel's own state is exempt from all but the check of bounds.
; After a fault loads see all ones, which is also the stop flag, and stores go nowhere.
define internal ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 %event, i1 %shared) alwaysinline {
entry:
  %address = ptrtoint ptr %pointer to i64
  %faulted = call i1 @faulted(ptr %sim)
  br i1 %faulted, label %nowhere, label %lookup
lookup:
  %within = call i1 @within(ptr %sim, i64 %address, i64 %size)
  br i1 %within, label %valid, label %fault
valid:
  %row = call ptr @row(ptr %sim, i64 %address)
  %memory = call ptr @pointer(ptr %row, i64 $MEMORY)
  %offset = and i64 %address, $OFFSET_MASK
  %real = getelementptr i8, ptr %memory, i64 %offset
  %is.traced = call i1 @flag(ptr %sim, i64 $TRACE)
  br i1 %is.traced, label %traced, label %untraced
traced:
  call void @trace(ptr %sim, i64 %site, i64 %address, i64 %size)
  br label %done
untraced:
  %number = lshr i64 %address, $OFFSET_BITS
  %state = call i64 @get(ptr %sim, i64 $EXEMPT)
  %is.state = icmp eq i64 %number, %state
  %exempt = select i1 %shared, i1 false, i1 %is.state
  br i1 %exempt, label %done, label %checked
checked:
  %shadow = call ptr @pointer(ptr %row, i64 $SHADOW)
  %shift = call i64 @get(ptr %row, i64 $SHIFT)
  %updated = call i1 @flag(ptr %row, i64 $UPDATED)
  %block = call i64 @get(ptr %sim, i64 $BLOCK_STAMP)
  %born = select i1 %shared, i64 %block, i64 1
  %first = lshr i64 %offset, %shift
  %end = add i64 %offset, %size
  %last.byte = sub i64 %end, 1
  %last = lshr i64 %last.byte, %shift
  %loads = icmp eq i64 %event, $LOAD
  %stores = icmp eq i64 %event, $STORE
  %updates = icmp eq i64 %event, $ATOMIC
  br label %element
element:
  %index = phi i64 [%first, %checked], [%index.next, %advance]
  %passed = sub i64 %index, %first
  %passed.bytes = shl i64 %passed, %shift
  %element.at = add i64 %address, %passed.bytes
  %writer.at = getelementptr [2 x i64], ptr %shadow, i64 %index, i64 0
  %readers.at = getelementptr [2 x i64], ptr %shadow, i64 %index, i64 1
  %writer = load i64, ptr %writer.at
  %after.write = call i1 @unordered(ptr %sim, i64 %writer, i1 %shared)
  br i1 %after.write, label %fault, label %past.writer
past.writer:
  %readers = load i64, ptr %readers.at
  %after.read = call i1 @unordered(ptr %sim, i64 %readers, i1 %shared)
  %spoils.read = select i1 %loads, i1 false, i1 %after.read
  br i1 %spoils.read, label %fault, label %past.readers
past.readers:
  %all.updaters = call ptr @pointer(ptr %row, i64 $UPDATERS)
  %updaters.at = call ptr @word(ptr %all.updaters, i64 %index)
  %minds.updates = select i1 %updates, i1 false, i1 %updated
  br i1 %minds.updates, label %against.updaters, label %ordered
against.updaters:
  %updaters = load i64, ptr %updaters.at
  %after.update = call i1 @unordered(ptr %sim, i64 %updaters, i1 %shared)
  br i1 %after.update, label %fault, label %ordered
ordered:
  br i1 %stores, label %write, label %read
write:
  %stamp = call i64 @get(ptr %sim, i64 $STAMP)
  store i64 %stamp, ptr %writer.at
  br label %advance
read:
  %blank = icmp ult i64 %writer, %born
  br i1 %blank, label %fault, label %written
written:
  %company.at = select i1 %updates, ptr %updaters.at, ptr %readers.at
  call void @join(ptr %sim, ptr %company.at, i1 %shared)
  br label %advance
advance:
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index, %last
  br i1 %more, label %element, label %sound
sound:
  call void @count.if(ptr %row, i64 $UPDATED, i1 %updates)
  call void @polymagic_note(ptr %sim, i64 %site, i64 %address)
  br label %done
done:
  ret ptr %real
fault:
  %kind = phi i64 [$STRAY, %lookup], [$UNWRITTEN, %read],
      [$RACE, %element], [$RACE, %past.writer], [$RACE, %against.updaters]
  %rival = phi i64 [0, %lookup], [0, %read],
      [%writer, %element], [%readers, %past.writer], [%updaters, %against.updaters]
  %place = phi i64 [%address, %lookup], [%element.at, %read],
      [%element.at, %element], [%element.at, %past.writer], [%element.at, %against.updaters]
  %thread = call i64 @get(ptr %sim, i64 $THREAD)
  call void @fault(ptr %sim, i64 %kind, i64 %thread, i64 %place, i64 %rival, i64 %site)
  br label %nowhere
nowhere:
  %sink = call ptr @word(ptr %sim, i64 $SINK)
  call void @llvm.memset.p0.i64(ptr %sink, i8 -1, i64 $WIDEST_ACCESS, i1 false)
  ret ptr %sink
}

define ptr @polymagic_global_load(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $LOAD, i1 false)
  ret ptr %real
}

define ptr @polymagic_global_store(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $STORE, i1 false)
  ret ptr %real
}

define ptr @polymagic_global_atomic(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $ATOMIC, i1 false)
  ret ptr %real
}

define ptr @polymagic_shared_load(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $LOAD, i1 true)
  ret ptr %real
}

define ptr @polymagic_shared_store(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $STORE, i1 true)
  ret ptr %real
}

define ptr @polymagic_shared_atomic(ptr noalias %sim, ptr %pointer, i64 %size, i64 %site) {
  %real = call ptr @access(ptr %sim, ptr %pointer, i64 %size, i64 %site, i64 $ATOMIC, i1 true)
  ret ptr %real
}
