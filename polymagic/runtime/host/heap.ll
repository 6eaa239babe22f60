
; The memory of a call's arrays.
;
; The heap is a list of the blocks that views may point into. Each is known by the address of its contents,
; and the three words before those have the next block, the size in bytes, and what to free.

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

; Memory for `free` to take back. From 4 MiB it asks for huge pages, as NumPy does, to save page faults.
define ptr @polymagic_memory(i64 %bytes, i1 %zeroed) noinline {
entry:
  br i1 %zeroed, label %clean, label %dirty
clean:
  %zeros = call ptr @calloc(i64 %bytes, i64 1)
  br label %got
dirty:
  %any = call ptr @malloc(i64 %bytes)
  br label %got
got:
  %memory = phi ptr [%zeros, %clean], [%any, %dirty]
  %exists = icmp ne ptr %memory, null
  %large = icmp uge i64 %bytes, 4194304
  %advised = and i1 %exists, %large
  br i1 %advised, label %advise, label %done
advise:
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %memory, i64 -4096)
  call i32 @madvise(ptr %page, i64 %bytes, i32 $HUGE_PAGES)
  br label %done
done:
  ret ptr %memory
}

; Whether one of some views points into a block, or just past it.
define internal i1 @is_held(ptr %block, i64 %bytes, ptr %views, i64 %count) {
entry:
  %start = ptrtoint ptr %block to i64
  br label %look
look:
  %k = phi i64 [0, %entry], [%k.next, %compare]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %compare, label %done
compare:
  %view.at = getelementptr i64, ptr %views, i64 %k
  %view = load i64, ptr %view.at
  %distance = sub i64 %view, %start
  %inside = icmp ule i64 %distance, %bytes
  %k.next = add i64 %k, 1
  br i1 %inside, label %done, label %look
done:
  ret i1 %more
}

; Take a block off the list, given the word that points to it, and return what to free.
define internal ptr @unlink(ptr %link) {
  %block = load ptr, ptr %link
  %next.at = getelementptr i64, ptr %block, i64 -1
  %memory.at = getelementptr i64, ptr %block, i64 -3
  %next = load ptr, ptr %next.at
  %memory = load ptr, ptr %memory.at
  store ptr %next, ptr %link
  ret ptr %memory
}

; A block, or null. Of those that none of the views holds, one of this size is used again and the others go.
define ptr @polymagic_allocate(ptr %state, i64 %bytes, i1 %zeroed, ptr %views, i64 %count) {
entry:
  %head = getelementptr i64, ptr %state, i64 $HEAP
  br label %look
look:
  %link = phi ptr [%head, %entry], [%next.at, %judge], [%next.at, %keep], [%link, %drop]
  %spare = phi ptr [null, %entry], [%spare, %judge], [%block, %keep], [%spare, %drop]
  %block = load ptr, ptr %link
  %none = icmp eq ptr %spare, null
  %ended = icmp eq ptr %block, null
  br i1 %ended, label %choose, label %judge
judge:
  %next.at = getelementptr i64, ptr %block, i64 -1
  %size.at = getelementptr i64, ptr %block, i64 -2
  %size = load i64, ptr %size.at
  %held = call i1 @is_held(ptr %block, i64 %size, ptr %views, i64 %count)
  br i1 %held, label %look, label %unheld
unheld:
  %fits = icmp eq i64 %size, %bytes
  %wanted = and i1 %fits, %none
  br i1 %wanted, label %keep, label %drop
keep:
  br label %look
drop:
  %old = call ptr @unlink(ptr %link)
  call void @free(ptr %old)
  br label %look
choose:
  br i1 %none, label %new, label %again
again:
  %cleared = select i1 %zeroed, i64 %bytes, i64 0
  call void @llvm.memset.p0.i64(ptr %spare, i8 0, i64 %cleared, i1 false)
  ret ptr %spare
new:
  %whole = add i64 %bytes, 88
  %memory = call ptr @polymagic_memory(i64 %whole, i1 %zeroed)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %fail, label %append
append:
  %latest = getelementptr i8, ptr %memory, i64 87
  %made = call ptr @llvm.ptrmask.p0.i64(ptr %latest, i64 -64)
  %made.next = getelementptr i64, ptr %made, i64 -1
  %made.size = getelementptr i64, ptr %made, i64 -2
  %made.memory = getelementptr i64, ptr %made, i64 -3
  store ptr null, ptr %made.next
  store i64 %bytes, ptr %made.size
  store ptr %memory, ptr %made.memory
  store ptr %made, ptr %link
  ret ptr %made
fail:
  ret ptr null
}

define internal void @release(ptr %capsule) {
  %memory = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @free(ptr %memory)
  ret void
}

; Hand the first block to Python, as an object that frees it.
define ptr @polymagic_take(ptr %state) {
  %head = getelementptr i64, ptr %state, i64 $HEAP
  %memory = call ptr @unlink(ptr %head)
  %capsule = call ptr @PyCapsule_New(ptr %memory, ptr null, ptr @release)
  ret ptr %capsule
}
