import type { LogContents } from './log-contents.js';

/** What an examination needs of a store's log, whatever its format. */
export type SortedLog = Pick<LogContents, 'lastMissingCommit' | 'vbuckets' | 'walk'>;
