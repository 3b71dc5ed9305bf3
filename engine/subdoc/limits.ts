/** Couchbase's limits on a sub-document call. */
export const SPECS_MAX: number = 16;
export const PATH_BYTES_MAX: number = 1024;
/** The root is at level 1, and the values in a container are one level below it. */
export const LEVELS_MAX: number = 32;
export const XATTR_KEY_BYTES_MAX: number = 15;
