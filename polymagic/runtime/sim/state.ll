; What the native parts of the simulator share. They are one module, with the constants of layout.py filled in.
;
; An address is an allocation's number times 2**40 plus an offset, so a stray one lands in no other allocation.

define internal ptr @word(ptr %words, i64 %word) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %word
  ret ptr %at
}

define internal i64 @get(ptr %words, i64 %word) alwaysinline {
  %at = call ptr @word(ptr %words, i64 %word)
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer(ptr %words, i64 %word) alwaysinline {
  %at = call ptr @word(ptr %words, i64 %word)
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal i1 @flag(ptr %words, i64 %word) alwaysinline {
  %value = call i64 @get(ptr %words, i64 %word)
  %set = icmp ne i64 %value, 0
  ret i1 %set
}

define internal void @set(ptr %words, i64 %word, i64 %value) alwaysinline {
  %at = call ptr @word(ptr %words, i64 %word)
  store i64 %value, ptr %at
  ret void
}

define internal i64 @bump(ptr %words, i64 %word, i64 %amount) alwaysinline {
  %old = call i64 @get(ptr %words, i64 %word)
  %new = add i64 %old, %amount
  call void @set(ptr %words, i64 %word, i64 %new)
  ret i64 %new
}

define internal void @count.if(ptr %words, i64 %word, i1 %condition) alwaysinline {
  %amount = zext i1 %condition to i64
  call i64 @bump(ptr %words, i64 %word, i64 %amount)
  ret void
}

define internal ptr @row(ptr %sim, i64 %address) alwaysinline {
  %table = call ptr @pointer(ptr %sim, i64 $TABLE)
  %number = lshr i64 %address, $OFFSET_BITS
  %row = getelementptr [$ROW x i64], ptr %table, i64 %number
  ret ptr %row
}

; An interrupt is a fault that another thread sets.
define internal i1 @faulted(ptr %sim) alwaysinline {
  %at = call ptr @word(ptr %sim, i64 $FAULT)
  %fault = load volatile i64, ptr %at
  %faulted = icmp ne i64 %fault, 0
  ret i1 %faulted
}

define internal void @fault(ptr %sim, i64 %kind, i64 %thread, i64 %address, i64 %other, i64 %detail) cold noinline {
  %later = call i1 @faulted(ptr %sim)
  br i1 %later, label %done, label %record
record:
  call void @set(ptr %sim, i64 $FAULT, i64 %kind)
  call void @set(ptr %sim, i64 $FAULT_THREAD, i64 %thread)
  call void @set(ptr %sim, i64 $FAULT_ADDRESS, i64 %address)
  call void @set(ptr %sim, i64 $FAULT_OTHER, i64 %other)
  call void @set(ptr %sim, i64 $FAULT_DETAIL, i64 %detail)
  %step = call i64 @get(ptr %sim, i64 $STEP_STAMP)
  call void @set(ptr %sim, i64 $FAULT_STAMP, i64 %step)
  br label %done
done:
  ret void
}
