import { earlier, type Summary } from '../../../format/summary.js';

/** The earliest of the vBuckets' earliest expiries, so that a scan need not ask each of them. */
export class ExpiryBound {
  /** No document expires before this Unix second. 0 if none expires. */
  earliest: number = 0;

  note(expiry: number): void {
    this.earliest = earlier(this.earliest, expiry);
  }

  recount(vbuckets: readonly { summary: Summary }[]): void {
    this.earliest = vbuckets.reduce(
      (earliest, { summary }) => earlier(earliest, summary.earliestExpiry),
      0,
    );
  }
}
