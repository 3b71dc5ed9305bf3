/** Requests differ a little in length, so a new buffer has room for a somewhat longer one. */
const HEADROOM: number = 1.25;

/**
 * Lends large buffers to jobs that follow one another. The system has to zero each page of a new one,
 * and its predecessor would stay resident until it is collected. An idle one may be collected too.
 */
export class SpareBuffers {
  #spare: WeakRef<Buffer>[] = [];

  /** Nothing may use what `allocate` gives once `work` has ended. */
  async lend<Result>(
    work: (allocate: (length: number) => Buffer) => Promise<Result>,
  ): Promise<Result> {
    const lent: Buffer[] = [];
    try {
      return await work((length) => {
        const spare = this.#spare.pop()?.deref();
        const buffer =
          spare !== undefined && spare.length >= length
            ? spare
            : Buffer.allocUnsafeSlow(Math.ceil(HEADROOM * length));
        lent.push(buffer);
        return buffer.subarray(0, length);
      });
    } finally {
      this.#spare.push(...lent.map((buffer) => new WeakRef(buffer)));
    }
  }
}
