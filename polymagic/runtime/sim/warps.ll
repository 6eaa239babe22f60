; Counts what a warp does as one: sectors, passes through shared memory, and divergent branches.
;
; Lanes run one after another, and note each address and each branch's outcome in a log, by occurrence, site
; and lane. A *group* is one occurrence of one site. A lane that fills the log's depth pauses at the head of
; its next loop, and the log is counted and emptied whenever all the lanes have stopped.
;
; Groups are numbered. A sector is marked with the last groups that read it and wrote it, which tells whether
; it is new to a launch. A word of shared memory is marked with the last that touched it.

define internal ptr @group(ptr %sim, i64 %site, i64 %occurrence) alwaysinline {
  %log = call ptr @pointer(ptr %sim, i64 $LOG)
  %sites = call i64 @get(ptr %sim, i64 $SITE_COUNT)
  %earlier = mul i64 %occurrence, %sites
  %index = add i64 %earlier, %site
  %group = getelementptr [32 x i64], ptr %log, i64 %index
  ret ptr %group
}

define void @polymagic_note(ptr noalias %sim, i64 %site, i64 %value) alwaysinline {
entry:
  %lane = call i64 @get(ptr %sim, i64 $LANE)
  %occurrences = call ptr @pointer(ptr %sim, i64 $OCCURRENCES)
  %at = getelementptr [32 x i16], ptr %occurrences, i64 %site, i64 %lane
  %so.far = load i16, ptr %at
  %now = add i16 %so.far, 1
  store i16 %now, ptr %at
  %occurrence = zext i16 %so.far to i64
  %group = call ptr @group(ptr %sim, i64 %site, i64 %occurrence)
  call void @set(ptr %group, i64 %lane, i64 %value)
  %used = zext i16 %now to i64
  %depth = call i64 @get(ptr %sim, i64 $DEPTH)
  %full = icmp eq i64 %used, %depth
  br i1 %full, label %filled, label %done
filled:
  call void @set(ptr %sim, i64 $FULL, i64 1)
  br label %done
done:
  ret void
}

; What the lowest of some lanes noted.
define internal i64 @lowest(ptr %group, i32 %lanes) alwaysinline {
  %lane = call i32 @llvm.cttz.i32(i32 %lanes, i1 true)
  %index = zext i32 %lane to i64
  %value = call i64 @get(ptr %group, i64 %index)
  ret i64 %value
}

define internal i32 @without.lowest(i32 %lanes) alwaysinline {
  %below = sub i32 %lanes, 1
  %rest = and i32 %lanes, %below
  ret i32 %rest
}

define internal ptr @marks(ptr %row, i64 %address, i64 %shift) alwaysinline {
  %marks = call ptr @pointer(ptr %row, i64 $MARKS)
  %offset = and i64 %address, $OFFSET_MASK
  %index = lshr i64 %offset, %shift
  %own = getelementptr [2 x i64], ptr %marks, i64 %index
  ret ptr %own
}

; The highest less the lowest of what some lanes noted, with its last bits shifted out.
define internal i64 @spread(ptr %group, i32 %lanes, i64 %shift) alwaysinline {
  %active = bitcast i32 %lanes to <32 x i1>
  %noted = load <32 x i64>, ptr %group, align 8
  %for.lowest = select <32 x i1> %active, <32 x i64> %noted, <32 x i64> splat (i64 u0x7FFFFFFFFFFFFFFF)
  %for.highest = select <32 x i1> %active, <32 x i64> %noted, <32 x i64> zeroinitializer
  %lowest = call i64 @llvm.vector.reduce.smin.v32i64(<32 x i64> %for.lowest)
  %highest = call i64 @llvm.vector.reduce.smax.v32i64(<32 x i64> %for.highest)
  %low = lshr i64 %lowest, %shift
  %high = lshr i64 %highest, %shift
  %spread = sub i64 %high, %low
  ret i64 %spread
}

define internal void @count.branch(ptr %sim, ptr %group, i32 %lanes) {
  %spread = call i64 @spread(ptr %group, i32 %lanes, i64 0)
  %differs = icmp ne i64 %spread, 0
  call void @count.if(ptr %sim, i64 $DIVERGENT_BRANCHES, i1 %differs)
  ret void
}

; An access is aligned and has at most 16 bytes, so it lies in one sector.
define internal void @count.sectors(ptr noalias %sim, ptr %site, ptr %group, i32 %lanes, i64 %event) {
entry:
  %number = call i64 @bump(ptr %sim, i64 $GROUP, i64 1)
  %launch = call i64 @get(ptr %sim, i64 $LAUNCH_GROUP)
  %reads = icmp ne i64 %event, $STORE
  %writes = icmp ne i64 %event, $LOAD
  %accesses = add i64 $LOADS, %event
  %sectors = add i64 $LOAD_SECTORS, %event
  %addresses = load <32 x i64>, ptr %group, align 8
  %all = lshr <32 x i64> %addresses, splat (i64 5)
  br label %sector
sector:
  %left = phi i32 [%lanes, %entry], [%rest, %advance]
  %address = call i64 @lowest(ptr %group, i32 %left)
  %own = lshr i64 %address, 5
  %own.first = insertelement <32 x i64> poison, i64 %own, i32 0
  %own.each = shufflevector <32 x i64> %own.first, <32 x i64> poison, <32 x i32> zeroinitializer
  %equal = icmp eq <32 x i64> %all, %own.each
  %equal.bits = bitcast <32 x i1> %equal to i32
  %served = and i32 %equal.bits, %left
  %served.wide = zext i32 %served to i64
  %count = call i64 @llvm.ctpop.i64(i64 %served.wide)
  %row = call ptr @row(ptr %sim, i64 %address)
  %marks = call ptr @marks(ptr %row, i64 %address, i64 5)
  %read = call i64 @get(ptr %marks, i64 0)
  %written = call i64 @get(ptr %marks, i64 1)
  %touched = call i64 @llvm.umax.i64(i64 %read, i64 %written)
  call i64 @bump(ptr %row, i64 %accesses, i64 %count)
  call i64 @bump(ptr %row, i64 %sectors, i64 1)
  call i64 @bump(ptr %site, i64 $SITE_COST, i64 1)
  %untouched = icmp ule i64 %touched, %launch
  call void @count.if(ptr %row, i64 $DISTINCT_SECTORS, i1 %untouched)
  br i1 %reads, label %mark.read, label %past.read
mark.read:
  %unread = icmp ule i64 %read, %launch
  call void @count.if(ptr %row, i64 $DISTINCT_LOAD_SECTORS, i1 %unread)
  call void @set(ptr %marks, i64 0, i64 %number)
  br label %past.read
past.read:
  br i1 %writes, label %mark.written, label %advance
mark.written:
  %unwritten = icmp ule i64 %written, %launch
  call void @count.if(ptr %row, i64 $DISTINCT_STORE_SECTORS, i1 %unwritten)
  call void @set(ptr %marks, i64 1, i64 %number)
  br label %advance
advance:
  %rest = xor i32 %left, %served
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %sector, label %done
done:
  ret void
}

; Lanes that are served together take as many passes as their busiest bank has different words. Atomics share
; no word. Accesses are aligned, so two that meet in any bank meet in their first. Most requests lie within
; 32 successive words, which are in different banks.
define internal void @count.passes(ptr noalias %sim, ptr %site, ptr %group, i32 %lanes, i64 %event) {
entry:
  %banks = alloca [32 x i8]
  store <32 x i8> zeroinitializer, ptr %banks, align 1
  %number = call i64 @bump(ptr %sim, i64 $GROUP, i64 1)
  %may.share = icmp ne i64 %event, $ATOMIC
  %accesses = add i64 $LOADS, %event
  %shared.accesses = add i64 $SHARED_LOADS, %event
  %spread = call i64 @spread(ptr %group, i32 %lanes, i64 2)
  %is.close = icmp ult i64 %spread, 32
  %is.one.pass = and i1 %is.close, %may.share
  br i1 %is.one.pass, label %one.pass, label %lane
one.pass:
  %first = call i64 @lowest(ptr %group, i32 %lanes)
  %only.row = call ptr @row(ptr %sim, i64 %first)
  %lanes.wide = zext i32 %lanes to i64
  %count = call i64 @llvm.ctpop.i64(i64 %lanes.wide)
  call i64 @bump(ptr %only.row, i64 %accesses, i64 %count)
  call i64 @bump(ptr %only.row, i64 %shared.accesses, i64 %count)
  call i64 @bump(ptr %only.row, i64 $SHARED_PASSES, i64 1)
  call i64 @bump(ptr %site, i64 $SITE_COST, i64 1)
  ret void
lane:
  %left = phi i32 [%lanes, %entry], [%rest, %advance]
  %passes = phi i8 [0, %entry], [%passes.next, %advance]
  %address = call i64 @lowest(ptr %group, i32 %left)
  %row = call ptr @row(ptr %sim, i64 %address)
  call i64 @bump(ptr %row, i64 %accesses, i64 1)
  call i64 @bump(ptr %row, i64 %shared.accesses, i64 1)
  %marks = call ptr @marks(ptr %row, i64 %address, i64 2)
  %touched = call i64 @get(ptr %marks, i64 0)
  %seen = icmp eq i64 %touched, %number
  %broadcast = and i1 %seen, %may.share
  br i1 %broadcast, label %advance, label %new
new:
  call void @set(ptr %marks, i64 0, i64 %number)
  %word = lshr i64 %address, 2
  %bank = and i64 %word, 31
  %bank.at = getelementptr i8, ptr %banks, i64 %bank
  %before = load i8, ptr %bank.at
  %words = add i8 %before, 1
  store i8 %words, ptr %bank.at
  %busiest = icmp ugt i8 %words, %passes
  br i1 %busiest, label %pass, label %advance
pass:
  %extra = icmp ne i8 %passes, 0
  call i64 @bump(ptr %row, i64 $SHARED_PASSES, i64 1)
  call i64 @bump(ptr %site, i64 $SITE_COST, i64 1)
  call void @count.if(ptr %row, i64 $BANK_CONFLICTS, i1 %extra)
  br label %advance
advance:
  %passes.next = phi i8 [%passes, %lane], [%passes, %new], [%words, %pass]
  %rest = call i32 @without.lowest(i32 %left)
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %lane, label %done
done:
  ret void
}

define internal void @count.group(ptr %sim, ptr %site, ptr %group, i32 %lanes) {
entry:
  %event = call i64 @get(ptr %site, i64 $SITE_EVENT)
  %together = call i64 @get(ptr %site, i64 $SITE_TOGETHER)
  %branches = icmp eq i64 %event, $BRANCH
  br i1 %branches, label %branch, label %access
branch:
  call void @count.branch(ptr %sim, ptr %group, i32 %lanes)
  ret void
access:
  %lanes.wide = zext i32 %lanes to i64
  %count = call i64 @llvm.ctpop.i64(i64 %lanes.wide)
  call i64 @bump(ptr %site, i64 $SITE_REQUESTS, i64 1)
  call i64 @bump(ptr %site, i64 $SITE_LANES, i64 %count)
  %beyond = shl i64 1, %together
  %first.part = sub i64 %beyond, 1
  %is.global = icmp eq i64 %together, 0
  br i1 %is.global, label %global, label %part
global:
  call void @count.sectors(ptr %sim, ptr %site, ptr %group, i32 %lanes, i64 %event)
  ret void
part:
  %wide = phi i64 [%first.part, %access], [%wide.next, %advance]
  %mask = trunc i64 %wide to i32
  %own = and i32 %lanes, %mask
  %active = icmp ne i32 %own, 0
  br i1 %active, label %serve, label %advance
serve:
  call i64 @bump(ptr %site, i64 $SITE_TURNS, i64 1)
  call void @count.passes(ptr %sim, ptr %site, ptr %group, i32 %own, i64 %event)
  br label %advance
advance:
  %wide.next = shl i64 %wide, %together
  %more = icmp sgt i32 %mask, 0
  br i1 %more, label %part, label %done
done:
  ret void
}

define internal void @count.log(ptr %sim) {
entry:
  %count = call i64 @get(ptr %sim, i64 $SITE_COUNT)
  %sites = call ptr @pointer(ptr %sim, i64 $SITES)
  %occurrences = call ptr @pointer(ptr %sim, i64 $OCCURRENCES)
  br label %next
next:
  %index = phi i64 [0, %entry], [%index.next, %occurrence]
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index, %count
  br i1 %more, label %take, label %done
take:
  %site = getelementptr [$SITE_WORDS x i64], ptr %sites, i64 %index
  %at = getelementptr [32 x i16], ptr %occurrences, i64 %index
  %reached = load <32 x i16>, ptr %at, align 2
  store <32 x i16> zeroinitializer, ptr %at, align 2
  br label %occurrence
occurrence:
  %k = phi i64 [0, %take], [%k.next, %present]
  %left = phi <32 x i16> [%reached, %take], [%left.next, %present]
  %active = icmp sgt <32 x i16> %left, zeroinitializer
  %lanes = bitcast <32 x i1> %active to i32
  %any = icmp ne i32 %lanes, 0
  br i1 %any, label %present, label %next
present:
  %group = call ptr @group(ptr %sim, i64 %index, i64 %k)
  call void @count.group(ptr %sim, ptr %site, ptr %group, i32 %lanes)
  %k.next = add i64 %k, 1
  %left.next = sub <32 x i16> %left, splat (i16 1)
  br label %occurrence
done:
  ret void
}
