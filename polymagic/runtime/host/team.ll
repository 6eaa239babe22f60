; The threads of one call. A leader runs the function and offers each parallel loop to the workers.
;
; The team is an array of 64-bit words, 16 to a record so that no two records share a cache line.
;   record 0:      the loop's function, its slots, the grain, "the call is over", "workers were started"
;   record 1 + t:  thread t's mailbox, and the next and the last of its tasks
; A mailbox is idle (0), offered (1) or taken (2). The leader takes back an offer that nobody took,
; so it never waits for a worker that is asleep or has no core. Every thread starts on its own
; tasks, which keeps data in its cache from one loop to the next, and then helps the others.

declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define internal ptr @field(ptr %state, i64 %record, i64 %word) {
  %at = getelementptr i64, ptr %state, i64 $TEAM
  %team = load ptr, ptr %at
  %field = getelementptr [16 x i64], ptr %team, i64 %record, i64 %word
  ret ptr %field
}

define internal i64 @size(ptr %state) {
  %at = getelementptr i64, ptr %state, i64 $THREADS
  %size = load i64, ptr %at
  ret i64 %size
}

define internal void @drain(ptr %state, i64 %me) {
entry:
  %threads = call i64 @size(ptr %state)
  %function.at = call ptr @field(ptr %state, i64 0, i64 0)
  %slots.at = call ptr @field(ptr %state, i64 0, i64 1)
  %grain.at = call ptr @field(ptr %state, i64 0, i64 2)
  %function = load ptr, ptr %function.at
  %slots = load ptr, ptr %slots.at
  %grain = load i64, ptr %grain.at
  br label %owner
owner:
  %turn = phi i64 [0, %entry], [%turn.next, %emptied]
  %sum = add i64 %me, %turn
  %thread = urem i64 %sum, %threads
  %record = add i64 %thread, 1
  %next.at = call ptr @field(ptr %state, i64 %record, i64 1)
  %end.at = call ptr @field(ptr %state, i64 %record, i64 2)
  %end = load i64, ptr %end.at
  br label %look
look:
  %seen = load atomic i64, ptr %next.at monotonic, align 8
  %some = icmp slt i64 %seen, %end
  br i1 %some, label %claim, label %emptied
claim:
  %first = atomicrmw add ptr %next.at, i64 %grain monotonic
  %got = icmp slt i64 %first, %end
  br i1 %got, label %run, label %emptied
run:
  %beyond = add i64 %first, %grain
  %stop = call i64 @llvm.umin.i64(i64 %beyond, i64 %end)
  call void %function(ptr %state, ptr %slots, i64 %first, i64 %stop)
  %flag = load volatile i64, ptr %state
  %stopped = icmp ne i64 %flag, 0
  br i1 %stopped, label %done, label %look
emptied:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, %threads
  br i1 %more, label %owner, label %done
done:
  ret void
}

; Spin, then yield the core, then sleep: the longer a wait has been, the less it costs.
define internal void @wait(i64 %waited) {
  %brief = icmp ult i64 %waited, 2000
  br i1 %brief, label %done, label %long
long:
  %idle = icmp ugt i64 %waited, 6000
  br i1 %idle, label %sleep, label %yield
yield:
  call i32 @sched_yield()
  br label %done
sleep:
  %parked = icmp ugt i64 %waited, 6200
  %micros = select i1 %parked, i32 1000, i32 50
  call i32 @usleep(i32 %micros)
  br label %done
done:
  ret void
}

; Whether the clock is in another 30th of a second than it was at the last look. Taking Python's lock can
; cost milliseconds, so code listens no more often than that.
define internal i1 @is_time(ptr %state) {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %both = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %both, 0
  %nanoseconds = extractvalue {i64, i64} %both, 1
  %whole = shl i64 %seconds, 5
  %part = lshr i64 %nanoseconds, 25
  %now = or i64 %whole, %part
  %heard.at = getelementptr i64, ptr %state, i64 $HEARD
  %heard = load i64, ptr %heard.at
  store i64 %now, ptr %heard.at
  %later = icmp ne i64 %now, %heard
  ret i1 %later
}

; The answer comes through the state, since a Python callback that fails returns garbage. None ends the call.
define ptr @polymagic_request(ptr %state, i64 %number, ptr %details) {
  %listens = icmp eq i64 %number, $LISTEN
  br i1 %listens, label %listen, label %ask
listen:
  %due = call i1 @is_time(ptr %state)
  br i1 %due, label %ask, label %early
early:
  ret ptr %state
ask:
  %callback.at = getelementptr i64, ptr %state, i64 $CALLBACK
  %details.at = getelementptr i64, ptr %state, i64 $DETAILS
  %answer.at = getelementptr i64, ptr %state, i64 $ANSWER
  store ptr %details, ptr %details.at
  store ptr null, ptr %answer.at
  %callback = load ptr, ptr %callback.at
  call void %callback(i64 %number)
  %answer = load ptr, ptr %answer.at
  %none = icmp eq ptr %answer, null
  br i1 %none, label %stop, label %done
stop:
  store volatile i64 1, ptr %state
  br label %done
done:
  ret ptr %answer
}

define void @polymagic_alone(ptr %state, ptr %function, ptr %slots, i64 %count) {
  call void %function(ptr %state, ptr %slots, i64 0, i64 %count)
  ret void
}

define void @polymagic_fork(ptr %state, ptr %function, ptr %slots, i64 %count) {
entry:
  %threads = call i64 @size(ptr %state)
  %alone = icmp eq i64 %threads, 1
  %single = icmp sle i64 %count, 1
  %direct = or i1 %alone, %single
  br i1 %direct, label %inline, label %team
inline:
  call void %function(ptr %state, ptr %slots, i64 0, i64 %count)
  ret void
team:
  %started.at = call ptr @field(ptr %state, i64 0, i64 4)
  %started = load i64, ptr %started.at
  %running = icmp ne i64 %started, 0
  br i1 %running, label %post, label %start
start:
  store i64 1, ptr %started.at
  call ptr @polymagic_request(ptr %state, i64 $START_WORKERS, ptr null)
  br label %post
post:
  %share = udiv i64 %count, %threads
  %extra = urem i64 %count, %threads
  %fraction = lshr i64 %share, 5
  %grain = call i64 @llvm.umax.i64(i64 %fraction, i64 1)
  %function.at = call ptr @field(ptr %state, i64 0, i64 0)
  %slots.at = call ptr @field(ptr %state, i64 0, i64 1)
  %grain.at = call ptr @field(ptr %state, i64 0, i64 2)
  store ptr %function, ptr %function.at
  store ptr %slots, ptr %slots.at
  store i64 %grain, ptr %grain.at
  br label %divide
divide:
  %thread = phi i64 [0, %post], [%record, %divide]
  %first = phi i64 [0, %post], [%end, %divide]
  %record = add i64 %thread, 1
  %longer = icmp ult i64 %thread, %extra
  %one = zext i1 %longer to i64
  %length = add i64 %share, %one
  %end = add i64 %first, %length
  %next.at = call ptr @field(ptr %state, i64 %record, i64 1)
  %end.at = call ptr @field(ptr %state, i64 %record, i64 2)
  store i64 %first, ptr %next.at
  store i64 %end, ptr %end.at
  %undivided = icmp ult i64 %record, %threads
  br i1 %undivided, label %divide, label %divided
divided:
  %used = call i64 @llvm.umin.i64(i64 %threads, i64 %count)
  br label %offer
offer:
  %offered = phi i64 [2, %divided], [%offered.next, %offer]
  %mailbox = call ptr @field(ptr %state, i64 %offered, i64 0)
  store atomic i64 1, ptr %mailbox release, align 8
  %offered.next = add i64 %offered, 1
  %unoffered = icmp ult i64 %offered, %used
  br i1 %unoffered, label %offer, label %work
work:
  call void @drain(ptr %state, i64 0)
  br label %join
join:
  %joined = phi i64 [2, %work], [%joined.next, %left]
  %theirs = call ptr @field(ptr %state, i64 %joined, i64 0)
  cmpxchg ptr %theirs, i64 1, i64 0 monotonic monotonic
  br label %watch
watch:
  %waited = phi i64 [0, %join], [%waited.next, %busy]
  %mail = load atomic i64, ptr %theirs acquire, align 8
  %idle = icmp eq i64 %mail, 0
  br i1 %idle, label %left, label %busy
busy:
  call void @wait(i64 %waited)
  %waited.next = add i64 %waited, 1
  br label %watch
left:
  %joined.next = add i64 %joined, 1
  %unjoined = icmp ult i64 %joined, %used
  br i1 %unjoined, label %join, label %done
done:
  ret void
}

define void @polymagic_work(ptr %state, i64 %me) {
entry:
  %record = add i64 %me, 1
  %mailbox = call ptr @field(ptr %state, i64 %record, i64 0)
  %over.at = call ptr @field(ptr %state, i64 0, i64 3)
  br label %watch
watch:
  %waited = phi i64 [0, %entry], [0, %take], [0, %work], [%waited.next, %rest]
  %mail = load atomic i64, ptr %mailbox monotonic, align 8
  %offered = icmp eq i64 %mail, 1
  br i1 %offered, label %take, label %idle
take:
  %swap = cmpxchg ptr %mailbox, i64 1, i64 2 acquire monotonic
  %taken = extractvalue {i64, i1} %swap, 1
  br i1 %taken, label %work, label %watch
work:
  call void @drain(ptr %state, i64 %me)
  store atomic i64 0, ptr %mailbox release, align 8
  br label %watch
idle:
  %over = load atomic i64, ptr %over.at monotonic, align 8
  %ended = icmp ne i64 %over, 0
  br i1 %ended, label %done, label %rest
rest:
  call void @wait(i64 %waited)
  %waited.next = add i64 %waited, 1
  br label %watch
done:
  ret void
}
