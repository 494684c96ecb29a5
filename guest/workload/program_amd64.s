// The workload guest. The host never runs this code: it copies the bytes into
// an ELF file. So the code refers to no symbol, and only to the fixed addresses
// in layout.go. It has no stack and takes no interrupts, so it writes nothing
// but the usable area and the record.

#include "go_asm.h"
#include "textflag.h"

#define PARAM(offset) (const_paramsAddr+offset)
#define DEVICE(offset) (const_deviceBase+offset)
#define MAILBOX const_mailboxAddr
#define GENERATION const_recordBase(PAGE*4)

// AX, CX, DX, SI, DI and X0 are scratch.
#define PAGE    BX  // the current page, counted from the start of the usable area
#define STRIDE  BP  // from it to the next
#define COUNT   R8  // of pages that a loop covers
#define HIGH    R9  // no page from this one on was ever written
#define HAS_AVX R10
#define CURSOR  R11 // churn's next page, or random's generator
#define LAST    R12 // the TSC at the previous iteration
#define GAP     R13 // the longest time between two iterations
#define WRITTEN R14

// The record's checksum is SUM_START plus the seeds of all pages. Each of three
// registers accumulates it on its own, so that later writes cannot repair one
// that a restore has lost. SUM_START makes a zeroed register wrong from the start.
#define SUM       R15
#define SUM_XMM   X1
#define SUM_YMM   Y2 // in its upper half
#define SUM_START $0x72616d6966790001

// MIX is one round of the SplitMix64 finalizer.
#define MIX(r, shift) \
	MOVQ r, DX;      \
	SHRQ $shift, DX; \
	XORQ DX, r

// SEED turns the generation in r into PAGE's seed. Generation 0 gives 0, and no
// two other pairs of page and generation give the same seed.
#define SEED(r) \
	MOVQ    PAGE, DX;                \
	SHLQ    $32, DX;                 \
	TESTQ   r, r;                    \
	CMOVQEQ r, DX;                   \
	ORQ     DX, r;                   \
	MIX(r, 30);                      \
	MOVQ    $0xbf58476d1ce4e5b9, DX; \
	IMULQ   DX, r;                   \
	MIX(r, 27);                      \
	MOVQ    $0x94d049bb133111eb, DX; \
	IMULQ   DX, r;                   \
	MIX(r, 31)

// Word i of a page is its seed times 2i+1. An odd factor loses nothing, so two
// seeds differ in every word, and seed 0 gives a page of zeros.
//
// FIRST_WORD starts a walk over PAGE, whose seed is in AX. At each step AX is
// the word that belongs at (DI).
#define FIRST_WORD \
	MOVQ PAGE, DI;                   \
	SHLQ $const_pageShift, DI;       \
	ADDQ PARAM(params_AreaBase), DI; \
	LEAQ const_pageSize(DI), SI;     \
	LEAQ (AX)(AX*1), DX

#define NEXT_WORD(loop) \
	ADDQ DX, AX; \
	ADDQ $8, DI; \
	CMPQ DI, SI; \
	JNE  loop

// ADD_TO_SUMS adds r to each copy of the checksum. Like the macro after it, it
// takes the names of its labels from its caller. Some processors take 100 ns to
// switch between SSE and AVX instructions, so each branch keeps to one kind.
#define ADD_TO_SUMS(r, done) \
	ADDQ         r, SUM;                   \
	TESTQ        HAS_AVX, HAS_AVX;         \
	JNE          4(PC);                    \
	MOVQ         r, X0;                    \
	PADDQ        X0, SUM_XMM;              \
	JMP          done;                     \
	VMOVQ        r, X0;                    \
	VPADDQ       X0, SUM_XMM, SUM_XMM;     \
	VEXTRACTF128 $1, SUM_YMM, X3;          \
	VPADDQ       X0, X3, X3;               \
	VINSERTF128  $1, X3, SUM_YMM, SUM_YMM; \
done:

// WRITE_PAGE gives PAGE its next generation.
#define WRITE_PAGE(summed, word) \
	MOVL    GENERATION, CX;  \
	LEAL    1(CX), AX;       \
	MOVL    AX, GENERATION;  \
	SEED(CX);                \
	SEED(AX);                \
	NEGQ    CX;              \
	ADDQ    AX, CX;          \
	ADD_TO_SUMS(CX, summed); \
	FIRST_WORD;              \
	PCALIGN $32;             \
word:                        \
	MOVQ    AX, (DI);        \
	NEXT_WORD(word);         \
	INCQ    WRITTEN;         \
	LEAQ    1(PAGE), AX;     \
	CMPQ    AX, HIGH;        \
	CMOVQHI AX, HIGH

#define READ_TSC \
	RDTSC;        \
	SHLQ $32, DX; \
	ORQ  DX, AX

// STOP_IF_CANCELLED ends a long command that the host has given up on.
#define STOP_IF_CANCELLED \
	MOVL MAILBOX, AX;       \
	ANDL $const_opMask, AX; \
	CMPL AX, $const_opPing; \
	JEQ  succeed

#define ON(value, label) \
	CMPL AX, $value; \
	JEQ  label

#define CR0_MP         (1<<1)
#define CR0_PE_ET_NE   (1<<0 | 1<<4 | 1<<5)
#define CR0_PG         (1<<31)
#define CR4_PAE        (1<<5)
#define CR4_SSE        (1<<9 | 1<<10)
#define CR4_OSXSAVE    (1<<18)
#define MSR_EFER       0xc0000080
#define EFER_LME       (1<<8)
#define CPUID_AVX      (1<<26 | 1<<28) // with XSAVE
#define XCR0_AVX       7               // with x87 and SSE
#define COM1           0x3f8

TEXT program<>(SB), NOSPLIT|NOFRAME, $0-0
	// The PVH entry point, in 32-bit mode. These instructions are encoded the
	// same in both modes, so the amd64 assembler serves.
	MOVL $PARAM(params_GDTPointer), AX
	LGDT (AX)
	MOVL $(CR4_PAE|CR4_SSE), AX
	MOVQ AX, CR4
	MOVL $const_tablesAddr, AX
	MOVQ AX, CR3
	MOVL $MSR_EFER, CX
	MOVL $EFER_LME, AX
	XORL DX, DX
	WRMSR
	MOVL $(CR0_PE_ET_NE|CR0_MP|CR0_PG), AX
	MOVQ AX, CR0
	MOVL $PARAM(params_LongMode), AX
	BYTE $0xff; BYTE $0x28 // a far jump through (AX)

	// 64-bit mode, ring 0. Some hosts emulate this ring, slowly and in part.
	PCALIGN $const_entrySpacing
	XORL HAS_AVX, HAS_AVX

	// Under shadow paging CPUID may show more than QEMU knows of, and would save.
	CMPQ PARAM(params_Serial), $0
	JNE  leaveRing0
	MOVL $1, AX
	CPUID
	ANDL $CPUID_AVX, CX
	CMPL CX, $CPUID_AVX
	JNE  leaveRing0
	MOVL $(CR4_PAE|CR4_SSE|CR4_OSXSAVE), AX
	MOVQ AX, CR4

	// Every component is enabled, as by a kernel. KVM must switch XCR0 at each exit if that differs from the host's.
	MOVL $0xd, AX
	XORL CX, CX
	CPUID
	XORL CX, CX
	XSETBV
	INCL HAS_AVX

leaveRing0:
	MOVL $PARAM(params_Ring3), SP
	IRETQ

	// Ring 3.
	PCALIGN $const_entrySpacing
	XORL  HIGH, HIGH
	XORL  CURSOR, CURSOR
	XORL  GAP, GAP
	XORL  WRITTEN, WRITTEN
	XORL  SUM, SUM
	PXOR  SUM_XMM, SUM_XMM
	TESTQ HAS_AVX, HAS_AVX
	JEQ   startSums

	// Where QEMU 7.2 emulates the host's processor, XSETBV does not reach KVM,
	// which undoes it at the next exit. CPUID is such an exit.
	XORL  AX, AX
	CPUID
	XORL  CX, CX
	XGETBV
	ANDL  $XCR0_AVX, AX
	CMPL  AX, $XCR0_AVX
	SETEQ HAS_AVX
	JNE   startSums
	VZEROALL

startSums:
	MOVQ SUM_START, CX
	ADD_TO_SUMS(CX, sumsStarted)
	XORL PAGE, PAGE

fill:
	CMPQ PAGE, PARAM(params_Pages)
	JEQ  ready
	WRITE_PAGE(fillSummed, fillWord)
	INCQ PAGE
	JMP  fill

ready:
	MOVL $PARAM(params_Banner), SI
	MOVL PARAM(params_BannerSize), CX
	MOVL $COM1, DX

print:
	MOVB (SI), AX
	OUTB
	INCL SI
	DECL CX
	JNE  print

	// The main loop. Time spent on a command or in waiting for one is no gap.
resume:
	READ_TSC
	MOVQ AX, LAST

iteration:
	// The mailbox is read before the TSC, so that stats sees every pause that
	// began before it was posted.
	MOVQ    MAILBOX, CX
	READ_TSC
	MOVQ    AX, DX
	SUBQ    LAST, DX
	MOVQ    AX, LAST
	CMPQ    DX, GAP
	CMOVQHI DX, GAP

	TESTL $const_opMask, CX
	JNE   dispatch

	MOVL PARAM(params_Kind), AX
	ON(const_Spin, iteration)
	ON(const_Churn, churn)
	ON(const_Random, random)
	MOVQ DEVICE(const_regWait), AX
	JMP  resume

churn:
	MOVQ CURSOR, PAGE
	INCQ CURSOR
	CMPQ CURSOR, PARAM(params_Pages)
	JNE  rewrite
	XORL CURSOR, CURSOR
	JMP  rewrite

random:
	// Knuth's 64-bit linear congruential generator, scaled by its high bits.
	MOVQ  $6364136223846793005, AX
	IMULQ AX, CURSOR
	MOVQ  $1442695040888963407, AX
	ADDQ  AX, CURSOR
	MOVQ  PARAM(params_Pages), AX
	MULQ  CURSOR
	MOVQ  DX, PAGE

rewrite:
	WRITE_PAGE(rewriteSummed, rewriteWord)
	JMP iteration

	// The command is in CX.
dispatch:
	MOVL CX, AX
	ANDL $const_opMask, AX
	ON(const_opPing, succeed)
	ON(const_opTouch, touch)
	ON(const_opStats, stats)
	ON(const_opSum, sum)
	MOVQ HIGH, COUNT
	ON(const_opVerify, verify)
	MOVQ PARAM(params_AreaPages), COUNT
	ON(const_opVerifyAll, verify)
	MOVL $const_statusBadCommand, AX
	JMP  respond

stats:
	MOVQ GAP, DI
	MOVQ WRITTEN, SI
	XORL GAP, GAP
	XORL WRITTEN, WRITTEN
	MOVL $const_statusOK, AX
	JMP  respondWithValues

sum:
	MOVQ SUM, DI
	MOVQ DI, DEVICE(const_regValue0)
	JMP  succeed

touch:
	MOVQ CX, STRIDE
	SHRQ $const_strideShift, STRIDE
	ANDL $(const_maxStride-1), STRIDE
	INCL STRIDE
	MOVQ CX, PAGE
	SHRQ $const_firstShift, PAGE
	ANDL $const_pageMask, PAGE
	MOVQ CX, COUNT
	SHRQ $const_countShift, COUNT

touchPage:
	STOP_IF_CANCELLED
	WRITE_PAGE(touchSummed, touchWord)
	ADDQ STRIDE, PAGE
	DECQ COUNT
	JNE  touchPage
	JMP  succeed

	// The registers verify the whole record, and then the record for the
	// first COUNT pages. A page that went stale along with its generation would
	// pass the second step alone.
verify:
	MOVQ SUM_START, DI
	XORL PAGE, PAGE

sumRecord:
	MOVL GENERATION, AX
	SEED(AX)
	ADDQ AX, DI
	INCQ PAGE
	CMPQ PAGE, PARAM(params_AreaPages)
	JNE  sumRecord

	MOVL $const_statusBadRecord, AX
	MOVQ SUM, SI
	CMPQ SI, DI
	JNE  respondWithValues

	MOVL $const_statusBadXMM, AX
	MOVQ SUM_XMM, SI
	CMPQ SI, DI
	JNE  respondWithValues

	XORL         PAGE, PAGE
	TESTQ        HAS_AVX, HAS_AVX
	JEQ          checkPage
	MOVL         $const_statusBadYMM, AX
	VEXTRACTF128 $1, SUM_YMM, X0
	MOVQ         X0, SI
	CMPQ         SI, DI
	JNE          respondWithValues

checkPage:
	CMPQ PAGE, COUNT
	JEQ  verified
	STOP_IF_CANCELLED
	MOVL GENERATION, AX
	SEED(AX)
	FIRST_WORD
	PCALIGN $32

checkWord:
	CMPQ AX, (DI)
	JNE  badPage
	NEXT_WORD(checkWord)
	INCQ PAGE
	JMP  checkPage

badPage:
	MOVQ (DI), SI
	MOVL $const_statusBadPage, AX

	// The status is in AX, and the values in DI and SI.
respondWithValues:
	MOVQ DI, DEVICE(const_regValue0)
	MOVQ SI, DEVICE(const_regValue1)
	JMP  respond

verified:
	MOVQ COUNT, DI
	MOVQ DI, DEVICE(const_regValue0)

succeed:
	MOVL $const_statusOK, AX

	// The host has emptied the mailbox by the time this write completes.
respond:
	MOVQ AX, DEVICE(const_regStatus)
	CMPQ PARAM(params_Serial), $0
	JEQ  resume

	// With no device, the guest empties it, and sends the status, DI and SI.
	MOVQ $0, MAILBOX
	MOVL $COM1, DX
	OUTB
	MOVL $16, CX

send:
	MOVL DI, AX
	OUTB
	SHRQ $8, SI, DI
	SHRQ $8, SI
	DECL CX
	JNE  send
	JMP  resume

	QUAD $const_endMarker

// func programStart() unsafe.Pointer
TEXT ·programStart(SB), NOSPLIT, $0-8
	LEAQ program<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
