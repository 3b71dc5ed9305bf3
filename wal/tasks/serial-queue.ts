/** Runs tasks one at a time, in the order given. A task's failure is only its caller's. */
export class SerialQueue {
  #last: Promise<unknown> = Promise.resolve();

  run<Result>(task: () => Promise<Result>): Promise<Result> {
    const result = this.#last.then(task);
    this.#last = result.catch(() => undefined);
    return result;
  }

  /** Resolves once every task given so far has ended. */
  async idle(): Promise<void> {
    await this.#last;
  }
}
