; The threads of a call. The caller runs the function and offers each parallel loop to the workers.
;
; The state is an array of 64-bit words, 16 to a record so that no two records share a cache line. It starts
; with the slots and a table of the loops that were brief. Counting from $FIRST_RECORD, there follow
;   record 0:      the loop's function, its slots, the grain, "workers were started"
;   record 1 + t:  thread t's mailbox, the next and the last of its tasks, "it sleeps", the lock that wakes it
; A mailbox is idle (0), offered (1) or taken (2). The caller takes back an offer that nobody took,
; so it never waits for a worker that is asleep or has no core. Every thread starts on its own
; tasks, which keeps data in its cache from one loop to the next, and then helps the others.
;
; The caller needs no mailbox, so the ticker has it. That thread tells the caller when to let Python run.

declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare i64 @pthread_self()
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define internal ptr @field(ptr %state, i64 %record, i64 %word) {
  %number = add i64 %record, $FIRST_RECORD
  %field = getelementptr [16 x i64], ptr %state, i64 %number, i64 %word
  ret ptr %field
}

define internal i64 @size(ptr %state) {
  %at = getelementptr i64, ptr %state, i64 $THREADS
  %size = load i64, ptr %at
  ret i64 %size
}

define internal void @drain(ptr %state, i64 %me) noinline {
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
  %stopped = call i1 @is_stopped(ptr %state)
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

define internal i64 @nanoseconds() noinline {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %both = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %both, 0
  %part = extractvalue {i64, i64} %both, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %part
  ret i64 %now
}

; Wake a thread if it sleeps and has an offer. A fence must stand between the offer and this.
define internal void @rouse(ptr %state, i64 %thread) noinline {
entry:
  %threads = call i64 @size(ptr %state)
  %exists = icmp ult i64 %thread, %threads
  br i1 %exists, label %look, label %done
look:
  %record = add i64 %thread, 1
  %mailbox = call ptr @field(ptr %state, i64 %record, i64 0)
  %asleep.at = call ptr @field(ptr %state, i64 %record, i64 3)
  %mail = load atomic i64, ptr %mailbox monotonic, align 8
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %both = and i64 %mail, %asleep
  %needed = icmp ne i64 %both, 0
  br i1 %needed, label %claim, label %done
claim:
  %was = atomicrmw xchg ptr %asleep.at, i64 0 acquire
  %first = icmp ne i64 %was, 0
  br i1 %first, label %wake, label %done
wake:
  %lock.at = call ptr @field(ptr %state, i64 %record, i64 4)
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; Waking a thread takes microseconds, so each wakes only two others.
define internal void @rouse_followers(ptr %state, i64 %me) {
  fence seq_cst
  %twice = shl i64 %me, 1
  %left = add i64 %twice, 1
  %right = add i64 %twice, 2
  call void @rouse(ptr %state, i64 %left)
  call void @rouse(ptr %state, i64 %right)
  ret void
}

; Sleep until there is an offer. Python's own locks serve as semaphores, on every system and without its GIL.
define internal void @doze(ptr %state, i64 %me) noinline {
entry:
  %record = add i64 %me, 1
  %asleep.at = call ptr @field(ptr %state, i64 %record, i64 3)
  %lock.at = call ptr @field(ptr %state, i64 %record, i64 4)
  %old = load ptr, ptr %lock.at
  %none = icmp eq ptr %old, null
  br i1 %none, label %make, label %sleep
make:
  %new = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %new, i32 1)
  store ptr %new, ptr %lock.at
  br label %sleep
sleep:
  %lock = load ptr, ptr %lock.at
  store atomic i64 1, ptr %asleep.at release, align 8
  fence seq_cst
  call void @rouse(ptr %state, i64 %me)
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  ret void
}

; The ticker. Taking Python's lock can cost milliseconds, so a turn is due only 20 times a second.
; It sleeps once nothing has run for two seconds.
define void @polymagic_tick(ptr %state, i64 %me) {
entry:
  %mailbox = call ptr @field(ptr %state, i64 1, i64 0)
  br label %tick
tick:
  %idle = phi i64 [0, %entry], [%idle.next, %tick], [0, %sleep]
  call i32 @usleep(i32 50000)
  atomicrmw or ptr %state, i64 $DUE monotonic
  %mail = atomicrmw xchg ptr %mailbox, i64 0 monotonic
  %active = icmp ne i64 %mail, 0
  %longer = add i64 %idle, 1
  %idle.next = select i1 %active, i64 0, i64 %longer
  %recent = icmp ult i64 %idle.next, 40
  br i1 %recent, label %tick, label %sleep
sleep:
  call void @doze(ptr %state, i64 0)
  br label %tick
}

; Take back the mark that Python's turn is due, and see that the ticker will set it again.
define internal void @rewind(ptr %state) {
  %mailbox = call ptr @field(ptr %state, i64 1, i64 0)
  store atomic i64 1, ptr %mailbox monotonic, align 8
  atomicrmw and ptr %state, i64 $STOPPED seq_cst
  fence seq_cst
  call void @rouse(ptr %state, i64 0)
  ret void
}

; What a poll calls when the flag is not zero: whether to stop. On the caller, Python gets its turn first.
define preserve_mostcc i1 @polymagic_heed(ptr %state) noinline {
entry:
  %flag = load volatile i64, ptr %state
  %caller.at = getelementptr i64, ptr %state, i64 $CALLER
  %caller = load i64, ptr %caller.at
  %me = call i64 @pthread_self()
  %mine = icmp eq i64 %me, %caller
  %due = icmp eq i64 %flag, $DUE
  %listens = and i1 %mine, %due
  br i1 %listens, label %listen, label %done
listen:
  call void @rewind(ptr %state)
  call ptr @polymagic_request(ptr %state, i64 $LISTEN, ptr null)
  br label %done
done:
  %after = load volatile i64, ptr %state
  %bit = and i64 %after, $STOPPED
  %stopped = icmp ne i64 %bit, 0
  ret i1 %stopped
}

define internal i1 @is_stopped(ptr %state) {
  %flag = load volatile i64, ptr %state
  %raised = icmp ne i64 %flag, 0
  br i1 %raised, label %heed, label %calm
heed:
  %stopped = call preserve_mostcc i1 @polymagic_heed(ptr %state)
  ret i1 %stopped
calm:
  ret i1 false
}

; Run the function that is in the state, on this thread.
define void @polymagic_call(ptr %state, ptr %slots) {
  %caller.at = getelementptr i64, ptr %state, i64 $CALLER
  %function.at = getelementptr i64, ptr %state, i64 $FUNCTION
  %me = call i64 @pthread_self()
  store i64 %me, ptr %caller.at
  call void @rewind(ptr %state)
  %function = load ptr, ptr %function.at
  call void %function(ptr %state, ptr %slots, i64 0, i64 0)
  ret void
}

; The answer comes through the state, since a Python callback that fails returns garbage. None ends the call.
define ptr @polymagic_request(ptr %state, i64 %number, ptr %details) noinline {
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

; Run the tasks of a parallel loop. If it was brief the last time, this thread starts on them alone, and
; shares what is left only once that has taken twice as long as a brief loop may.
define void @polymagic_fork(ptr %state, ptr %function, ptr %slots, i64 %count) {
entry:
  %threads = call i64 @size(ptr %state)
  %alone = icmp eq i64 %threads, 1
  %single = icmp sle i64 %count, 1
  %direct = or i1 %alone, %single
  br i1 %direct, label %inline, label %recall
inline:
  call void %function(ptr %state, ptr %slots, i64 0, i64 %count)
  ret void
recall:
  %brief.at = getelementptr i64, ptr %state, i64 $BRIEF
  %brief = load i64, ptr %brief.at
  %address = ptrtoint ptr %function to i64
  %key = lshr i64 %address, 4
  %place = urem i64 %key, 61
  %table = getelementptr i64, ptr %state, i64 32
  %memo = getelementptr i64, ptr %table, i64 %place
  %remembered = load ptr, ptr %memo
  %was.brief = icmp eq ptr %remembered, %function
  br i1 %was.brief, label %try, label %together
try:
  %parts = shl i64 %threads, 2
  %part = udiv i64 %count, %parts
  %step = call i64 @llvm.umax.i64(i64 %part, i64 1)
  %began = call i64 @nanoseconds()
  %patience = shl i64 %brief, 1
  br label %some
some:
  %first = phi i64 [0, %try], [%stop, %time]
  %beyond = add i64 %first, %step
  %stop = call i64 @llvm.umin.i64(i64 %beyond, i64 %count)
  call void %function(ptr %state, ptr %slots, i64 %first, i64 %stop)
  %flag = call i1 @is_stopped(ptr %state)
  %all = icmp eq i64 %stop, %count
  %ended = or i1 %flag, %all
  br i1 %ended, label %done, label %time
time:
  %now = call i64 @nanoseconds()
  %spent = sub i64 %now, %began
  %quick = icmp ult i64 %spent, %patience
  br i1 %quick, label %some, label %together
together:
  %from = phi i64 [0, %recall], [%stop, %time]
  %own = call i64 @share(ptr %state, ptr %function, ptr %slots, i64 %from, i64 %count)
  %little = icmp ult i64 %own, %brief
  %whole = icmp eq i64 %from, 0
  %is.brief = and i1 %little, %whole
  %verdict = select i1 %is.brief, ptr %function, ptr null
  store ptr %verdict, ptr %memo
  br label %done
done:
  ret void
}

; Run some tasks with whoever joins in, and return the nanoseconds that this thread spent on them.
define internal i64 @share(ptr %state, ptr %function, ptr %slots, i64 %from, i64 %to) {
entry:
  %threads = call i64 @size(ptr %state)
  %count = sub i64 %to, %from
  %started.at = call ptr @field(ptr %state, i64 0, i64 4)
  %started = load i64, ptr %started.at
  %running = icmp ne i64 %started, 0
  br i1 %running, label %post, label %start
start:
  %answer = call ptr @polymagic_request(ptr %state, i64 $START_WORKERS, ptr null)
  store ptr %answer, ptr %started.at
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
  %first = phi i64 [%from, %post], [%end, %divide]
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
  %enough = call i64 @llvm.umin.i64(i64 %threads, i64 %count)
  %used = call i64 @llvm.umax.i64(i64 %enough, i64 2)
  br label %offer
offer:  ; from the last, so that a worker's followers have their offers before it has
  %offered = phi i64 [%used, %divided], [%offered.next, %offer]
  %mailbox = call ptr @field(ptr %state, i64 %offered, i64 0)
  store atomic i64 1, ptr %mailbox release, align 8
  %offered.next = sub i64 %offered, 1
  %unoffered = icmp ugt i64 %offered, 2
  br i1 %unoffered, label %offer, label %work
work:
  call void @rouse_followers(ptr %state, i64 0)
  %began = call i64 @nanoseconds()
  call void @drain(ptr %state, i64 0)
  %ended = call i64 @nanoseconds()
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
  call i1 @is_stopped(ptr %state)
  call void @wait(i64 %waited)
  %waited.next = add i64 %waited, 1
  br label %watch
left:
  %joined.next = add i64 %joined, 1
  %unjoined = icmp ult i64 %joined, %used
  br i1 %unjoined, label %join, label %done
done:
  %spent = sub i64 %ended, %began
  ret i64 %spent
}

; A worker. It sleeps once it has spun and then yielded its core 600 times without an offer.
define void @polymagic_work(ptr %state, i64 %me) {
entry:
  %record = add i64 %me, 1
  %mailbox = call ptr @field(ptr %state, i64 %record, i64 0)
  br label %watch
watch:
  %waited = phi i64 [0, %entry], [0, %take], [0, %work], [%waited.next, %rest], [0, %sleep]
  %mail = load atomic i64, ptr %mailbox monotonic, align 8
  %offered = icmp eq i64 %mail, 1
  br i1 %offered, label %take, label %idle
take:
  %swap = cmpxchg ptr %mailbox, i64 1, i64 2 acquire monotonic
  %taken = extractvalue {i64, i1} %swap, 1
  br i1 %taken, label %work, label %watch
work:
  call void @rouse_followers(ptr %state, i64 %me)
  call void @drain(ptr %state, i64 %me)
  store atomic i64 0, ptr %mailbox release, align 8
  br label %watch
idle:
  %recent = icmp ult i64 %waited, 2600
  br i1 %recent, label %rest, label %sleep
rest:
  call void @wait(i64 %waited)
  %waited.next = add i64 %waited, 1
  br label %watch
sleep:
  call void @doze(ptr %state, i64 %me)
  br label %watch
}
