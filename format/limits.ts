export const KEY_BYTES_MAX: number = 250;
export const BODY_BYTES_MAX: number = 20 * 1024 * 1024;
export const XATTR_BYTES_MAX: number = 1024 * 1024;
/** A stored value is the xattr section, with its length prefix, followed by the body. */
export const VALUE_BYTES_MAX: number = 4 + XATTR_BYTES_MAX + BODY_BYTES_MAX;

export const BATCH_OPERATIONS_MAX: number = 10_000;
export const BATCH_BYTES_MAX: number = 32 * 1024 * 1024;
/** A transaction's writes have the limits of a batch. These are on what it reads. */
export const TRANSACTION_KEYS_MAX: number = 100_000;
export const TRANSACTION_RANGES_MAX: number = 10_000;
export const TRANSACTION_READ_BYTES_MAX: number = 256 * 1024 * 1024;
/** For all of a store's snapshots together. */
export const SNAPSHOT_BYTES_MAX: number = 256 * 1024 * 1024;

export const INDEXES_MAX: number = 1000;
export const COLLECTION_INDEXES_MAX: number = 32;
export const INDEX_PATHS_MAX: number = 8;
export const INDEX_PATH_LENGTH_MAX: number = 256;
/** The values of one index entry, as they are encoded. */
export const TUPLE_BYTES_MAX: number = 1536;
export const CALL_ENTRIES_BYTES_MAX: number = 64 * 1024 * 1024;
/** Of one document in one index. */
export const DOCUMENT_ENTRIES_MAX: number = 1000;

export const REPLICAS_MAX: number = 3;

export const VBUCKETS_MAX: number = 1024;
export const SCOPES_MAX: number = 1000;
export const COLLECTIONS_MAX: number = 1000;
export const NAME_LENGTH_MAX: number = 251;
export const FAILOVER_ENTRIES_MAX: number = 25;

/** The last Unix second that a record can name, early in 2106. */
export const EXPIRY_MAX: number = 0xffff_ffff;
export const MAX_EXPIRY_SECONDS_MAX: number = 0x7fff_ffff;
