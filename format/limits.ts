export const KEY_BYTES_MAX: number = 250;
export const BODY_BYTES_MAX: number = 20 * 1024 * 1024;
export const XATTR_BYTES_MAX: number = 1024 * 1024;
/** A stored value is the xattr section, with its length prefix, followed by the body. */
export const VALUE_BYTES_MAX: number = 4 + XATTR_BYTES_MAX + BODY_BYTES_MAX;

export const BATCH_OPERATIONS_MAX: number = 10_000;
export const BATCH_BYTES_MAX: number = 32 * 1024 * 1024;
export const REPLICAS_MAX: number = 3;

export const VBUCKETS_MAX: number = 1024;
export const SCOPES_MAX: number = 1000;
export const COLLECTIONS_MAX: number = 1000;
export const NAME_LENGTH_MAX: number = 251;
export const FAILOVER_ENTRIES_MAX: number = 25;

/** The last Unix second that a record can name, early in 2106. */
export const EXPIRY_MAX: number = 0xffff_ffff;
export const MAX_EXPIRY_SECONDS_MAX: number = 0x7fff_ffff;
