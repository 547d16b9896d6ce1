"""Counts bases in raw BAM records, by the rules of `samtools mpileup -B -A -d 0 --ff 0xF04`."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp, memcpy, memmove

cdef enum:
    SLOTS = 6  # A, C, G, T, "=" (the reference base) and any other
    FIXED_BYTES = 36
    PROPER_PAIR = 0x2
    MATE_UNMAPPED = 0x8
    SKIPPED = 0xF04  # unmapped, secondary, failed, duplicate, supplementary
    # Sets of CIGAR operations, as bits in the order MIDNSHP=X.
    ALIGNS = 0b110000001
    USES_READ = 0b110010011
    USES_REFERENCE = 0b110001101
    DELETION = 2

cdef uint8_t[16] SLOT_OF_BASE = [4, 0, 1, 5, 2, 5, 5, 5, 3, 5, 5, 5, 5, 5, 5, 5]

N_SLOTS = SLOTS


cdef packed struct Header:
    int32_t size, contig, position
    uint8_t name_length, mapping_quality
    uint16_t bin, n_operations, flag
    int32_t length, mate_contig, mate_position, insert


cdef struct Read:
    Header* header
    uint8_t* operations
    uint8_t* bases
    uint8_t* qualities
    int64_t end
    uint32_t name_hash
    bint waiting  # for a mate that may overlap it


cdef struct Cursor:
    # An aligned base of a read.
    const Read* read
    int64_t position, index, left
    int next_operation
    bint after_deletion


cdef inline uint32_t operation(const Read* read, int k) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, read.operations + 4 * k, 4)
    return word


cdef inline int base_at(const Read* read, int64_t index) noexcept nogil:
    return read.bases[index >> 1] >> (~index & 1) * 4 & 15


cdef bint parse(uint8_t* record, Read* read) noexcept nogil:
    """False if the record's lengths contradict each other."""
    cdef Header* header = <Header*>record
    cdef int64_t length = header.length, used = 0, span = 0
    cdef uint32_t word
    cdef int k
    read.header, read.waiting = header, False
    read.operations = record + FIXED_BYTES + header.name_length
    read.bases = read.operations + 4 * header.n_operations
    read.qualities = read.bases + (length + 1) // 2
    if length < 0 or read.qualities + length > record + 4 + header.size:
        return False
    for k in range(header.n_operations):
        word = operation(read, k)
        used += (word >> 4) * (USES_READ >> (word & 15) & 1)
        span += (word >> 4) * (USES_REFERENCE >> (word & 15) & 1)
    read.end = header.position + span
    return used == length or length == 0 or header.n_operations == 0


cdef bint next_run(Cursor* cursor) noexcept nogil:
    """Move past the current run of aligned bases to the start of the next, if there is one."""
    cdef uint32_t word
    cursor.position += cursor.left
    cursor.index += cursor.left
    cursor.left = 0
    while cursor.next_operation < cursor.read.header.n_operations:
        word = operation(cursor.read, cursor.next_operation)
        cursor.next_operation += 1
        if ALIGNS >> (word & 15) & 1 and word >> 4:
            cursor.left = word >> 4
            return True
        cursor.after_deletion = word & 15 == DELETION
        cursor.index += (word >> 4) * (USES_READ >> (word & 15) & 1)
        cursor.position += (word >> 4) * (USES_REFERENCE >> (word & 15) & 1)
    return False


cdef inline Cursor before(const Read* read) noexcept nogil:
    return Cursor(read, read.header.position, 0, 0, 0, False)


cdef inline bint advance(Cursor* cursor, int64_t count) noexcept nogil:
    cursor.position += count
    cursor.index += count
    cursor.left -= count
    return cursor.left > 0 or next_run(cursor)


cdef inline uint32_t hash_name(const Read* read) noexcept nogil:
    """htslib's hash, whose last bit settles a tie between mates."""
    cdef const char* name = <const char*>read.header + FIXED_BYTES
    cdef uint32_t key = 0
    cdef int k
    for k in range(read.header.name_length - 1):
        key = 31 * key + <uint32_t>name[k]
    key += ~(key << 15)
    key ^= key >> 10
    key += key << 3
    key ^= key >> 6
    key += ~(key << 11)
    return key ^ key >> 16


cdef void merge_mates(Read* first, Read* second) noexcept nogil:
    """Where mates overlap, one keeps the base. Its quality rises if they agree, and else falls."""
    cdef Cursor a = before(first), b = before(second)
    cdef Cursor* favoured = &a if first.name_hash & 1 else &b
    cdef Cursor* behind
    cdef Cursor* ahead
    cdef uint8_t* kept
    cdef uint8_t* other
    cdef int64_t count, k
    cdef bint more = next_run(&a) and next_run(&b)
    while more:
        if a.position != b.position:
            behind, ahead = (&a, &b) if a.position < b.position else (&b, &a)
            count = min(behind.left, ahead.position - behind.position)
            if ahead.after_deletion and behind.position >= second.header.position:
                kept = behind.read.qualities + behind.index
                for k in range(count):
                    kept[k] = <uint8_t>(0.8 * kept[k]) if behind == favoured else 0
            elif behind.position < second.header.position:
                count = min(count, second.header.position - behind.position)
            more = advance(behind, count)
            continue
        count = min(a.left, b.left)
        for k in range(count):
            kept, other = first.qualities + a.index + k, second.qualities + b.index + k
            if favoured == &b:
                kept, other = other, kept
            if base_at(first, a.index + k) == base_at(second, b.index + k):
                kept[0] = min(kept[0] + other[0], 200)
            else:
                if other[0] > kept[0]:
                    kept, other = other, kept
                kept[0] = <uint8_t>(0.8 * kept[0])
            other[0] = 0
        more = advance(&a, count) and advance(&b, count)


cdef void pair_up(Read* reads, int32_t index, int32_t* table, uint32_t mask) noexcept nogil:
    """Merge a read with its waiting mate, or leave it waiting. `table` holds indices plus 1."""
    cdef Read* read = reads + index
    cdef const Header* header = read.header
    cdef Read* mate
    cdef uint32_t slot
    if header.flag & (PROPER_PAIR | MATE_UNMAPPED) != PROPER_PAIR:
        return
    if 0 <= header.mate_contig != header.contig or header.mate_position >= read.end:
        return
    read.name_hash = hash_name(read)
    slot = read.name_hash & mask
    while table[slot]:
        mate = reads + table[slot] - 1
        if (
            mate.waiting
            and mate.name_hash == read.name_hash
            and mate.header.name_length == header.name_length
            and memcmp(mate.header + 1, header + 1, header.name_length) == 0
        ):
            mate.waiting = False
            merge_mates(mate, read)
            return
        slot = (slot + 1) & mask
    if header.mate_position >= header.position or header.mate_position == -1:
        read.waiting, table[slot] = True, index + 1


cdef void tally(
    const Read* read, int32_t* counts, int64_t start, int64_t stop, uint8_t least
) noexcept nogil:
    cdef Cursor run = before(read)
    cdef const uint8_t* qualities = read.qualities
    cdef const uint8_t* bases = read.bases
    cdef int64_t index, shift
    while next_run(&run):
        shift = run.position - start - run.index
        for index in range(max(run.index, -shift), min(run.index + run.left, stop - start - shift)):
            counts[
                SLOTS * (index + shift) + SLOT_OF_BASE[bases[index >> 1] >> (~index & 1) * 4 & 15]
            ] += qualities[index] >= least


def count_bases(
    uint8_t[::1] data,
    int32_t[:, ::1] counts,
    int contig,
    int64_t start,
    int min_mapping_quality,
    int min_base_quality,
    bint is_last,
):
    """Add sorted records to `counts[position - start, slot]`; positions count from 0.

    Returns -1 once a record lies past the window. Otherwise it moves what must be seen again
    (reads whose mates are to come, and a record that is cut short) to the front of `data` and
    returns its size. Raises ValueError if the records are corrupt or out of order.
    """
    cdef Py_ssize_t size = data.shape[0], at = 0, kept = 0, capacity = size // FIXED_BYTES + 1
    cdef int64_t stop = start + counts.shape[0], latest = -1
    cdef uint8_t[::1] storage = np.empty(capacity * sizeof(Read), np.uint8)
    cdef int32_t[::1] table = np.zeros(1 << int(capacity).bit_length(), np.int32)
    cdef Read* reads = <Read*>&storage[0]
    cdef Header* header
    cdef int32_t n = 0, k
    cdef bint sound = True
    with nogil:
        while at + FIXED_BYTES <= size:
            header = <Header*>&data[at]
            if header.contig != contig or header.position >= stop:
                is_last, sound = True, header.contig >= contig or header.contig == -1
                break
            sound = header.size >= FIXED_BYTES - 4 and header.position >= latest
            if not sound or at + 4 + header.size > size:
                break
            sound = parse(&data[at], reads + n)
            if not sound:
                break
            latest, at = header.position, at + 4 + header.size
            if header.flag & SKIPPED or header.mapping_quality < min_mapping_quality:
                continue
            if header.length and reads[n].end > start:
                pair_up(reads, n, &table[0], table.shape[0] - 1)
                n += 1
        for k in range(n):
            header = reads[k].header
            if reads[k].waiting and not is_last and reads[k].end > latest:
                capacity = 4 + header.size
                memmove(&data[kept], header, capacity)
                kept += capacity
            else:
                # A quality of 0 marks the mate that gave way.
                tally(reads + k, &counts[0, 0], start, stop, max(min_base_quality, 1))
        if at < size:
            memmove(&data[kept], &data[at], size - at)
    if not sound:
        raise ValueError
    return -1 if is_last else kept + size - at
