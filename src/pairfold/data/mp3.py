"""Supply the frame count that a variable-bit-rate MP3 lacks if its encoder wrote to a stream.

Without that count, libsndfile estimates the length from the first frame's bit rate and stops decoding there.
"""

import re

# In kbit/s by bit rate index, for Layer III of MPEG-1 and of MPEG-2 or 2.5.
MPEG1_BIT_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
MPEG2_BIT_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
MPEG1_SAMPLE_RATES = (44100, 48000, 32000)
# The sync bits, an MPEG version and Layer III; then a bit rate index from 1 to 14 and a valid sample rate index.
FRAME_HEADER = re.compile(
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][%s]." % re.escape(bytes(byte for byte in range(16, 240) if byte & 12 != 12)),
    re.DOTALL,
)


def add_frame_count(data: bytes) -> bytes | None:
    """Return the MP3 `data` behind a Xing header with its frame count, or None if it has one or a constant bit rate."""
    start = 0
    while data.startswith(b"ID3", start):  # a tag, whose size has 7 bits in each byte
        start += 10 + sum(byte << 7 * index for index, byte in enumerate(data[start + 9 : start + 5 : -1]))
    first = FRAME_HEADER.search(data, start)
    if not first or re.search(b"Xing|Info", data[first.start() : first.start() + 42]):
        return None
    position, bit_rate_indices = first.start(), []
    while frame := FRAME_HEADER.search(data, position):
        bit_rate_indices.append(frame[0][2] >> 4)
        position = frame.start() + _compute_frame_size(frame[0])
    if len(set(bit_rate_indices)) == 1:
        return None
    return _build_xing_frame(first[0], len(bit_rate_indices)) + data[first.start() :]


def _compute_frame_size(header: bytes) -> int:
    """Return the size in bytes of the frame that starts with the four bytes `header`."""
    version, bit_rate_index, padding = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 1 & 1
    sample_rate = MPEG1_SAMPLE_RATES[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}[version]
    if version == 3:
        return 144_000 * MPEG1_BIT_RATES[bit_rate_index] // sample_rate + padding
    return 72_000 * MPEG2_BIT_RATES[bit_rate_index] // sample_rate + padding


def _build_xing_frame(first_header: bytes, frame_count: int) -> bytes:
    """Return a frame that declares `frame_count`, with the version, sample rate and channels of `first_header`."""
    header = bytes([0xFF, first_header[1] | 1, 0x90 | first_header[2] & 12, first_header[3]])  # no checksum or padding
    is_mpeg1, is_mono = header[1] >> 3 & 3 == 3, header[3] >> 6 == 3
    side_information = bytes(((17, 9), (32, 17))[is_mpeg1][is_mono])
    tag = b"Xing" + (1).to_bytes(4) + frame_count.to_bytes(4)  # flag 1: only the frame count follows
    return (header + side_information + tag).ljust(_compute_frame_size(header), b"\0")
