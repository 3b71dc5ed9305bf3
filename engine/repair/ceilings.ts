import { type CasParts, NANOS_PER_SECOND } from '../../format/cas.js';
import type { Manifest } from '../../format/manifest.js';
import type { RecordHeader } from '../../format/record.js';

/** A store could not count on from anything above these. Only a forged file has such a number. */
const CAS_SECONDS_MAX: number = 2 ** 32 - 2 ** 24;
const REV_MAX: number = 2 ** 47;

export function hasSoundStamp(record: CasParts & { rev: number }): boolean {
  return isSoundCas(record) && record.rev > 0 && record.rev <= REV_MAX;
}

function isSoundCas({ casSeconds, casNanos }: CasParts): boolean {
  return casSeconds <= CAS_SECONDS_MAX && casNanos < NANOS_PER_SECOND;
}

/** What a copy's later writes must stay above, for the sake of the revisions that it does not get. */
export class Ceilings {
  cas: CasParts = { casSeconds: 0, casNanos: 0 };
  /** For a key of which the copy has no record. */
  rev: number = 0;

  constructor(manifest: Manifest | undefined) {
    if (manifest === undefined) return;
    this.noteCas(manifest.casCeiling);
    const revs = manifest.segments.map(({ summary }) => summary.maxDeletedRev);
    this.rev = Math.max(0, ...revs.filter((rev) => rev <= REV_MAX));
  }

  noteUncopied(record: RecordHeader): void {
    if (!hasSoundStamp(record)) return;
    this.noteCas(record);
    this.rev = Math.max(this.rev, record.rev);
  }

  noteCas(cas: CasParts): void {
    const { casSeconds, casNanos } = cas;
    const excess = casSeconds - this.cas.casSeconds || casNanos - this.cas.casNanos;
    if (excess > 0 && isSoundCas(cas)) this.cas = { casSeconds, casNanos };
  }
}
