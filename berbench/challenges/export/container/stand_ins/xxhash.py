"""XXH3-128 of long inputs: a test's id ends in one when it is too long to keep whole."""

from struct import unpack_from

_MASK = 2**64 - 1
_P32 = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D)
_P64 = (
    0x9E3779B185EBCA87,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
    0x85EBCA77C2B2AE63,
    0x27D4EB2F165667C5,
)
_KEY = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)


def xxh3_128_hexdigest(data: bytes) -> str:
    if len(data) <= 240:
        raise NotImplementedError("XXH3 hashes short inputs in other ways")
    lanes = [_P32[2], *_P64[:4], _P32[1], _P64[4], _P32[0]]

    def keys(at: int) -> tuple[int, ...]:
        return unpack_from("<8Q", _KEY, at)

    def absorb(at: int, key_at: int) -> None:
        for lane, word in enumerate(unpack_from("<8Q", data, at)):
            high, low = divmod(word ^ keys(key_at)[lane], 2**32)
            lanes[lane ^ 1] = (lanes[lane ^ 1] + word) & _MASK
            lanes[lane] = (lanes[lane] + high * low) & _MASK

    def merge(key_at: int, total: int) -> int:
        keyed = [lane ^ key for lane, key in zip(lanes, keys(key_at), strict=True)]
        for first, second in zip(keyed[::2], keyed[1::2], strict=True):
            high, low = divmod(first * second, 2**64)
            total = (total + (high ^ low)) & _MASK
        total = (total ^ total >> 37) * 0x165667919E3779F9 & _MASK
        return total ^ total >> 32

    for stripe in range((len(data) - 1) // 64):
        absorb(64 * stripe, 8 * (stripe % 16))
        if stripe % 16 == 15:
            for lane, key in enumerate(keys(128)):
                lanes[lane] = (lanes[lane] ^ lanes[lane] >> 47 ^ key) * _P32[0] & _MASK
    absorb(len(data) - 64, 121)
    return f"{merge(117, ~(len(data) * _P64[1])):016x}{merge(11, len(data) * _P64[0]):016x}"
