/** Runs `step(0)`, `step(1)`, ... with `width` in flight until `goesOn` says no. Returns how many ran. */
export async function concurrently(
  width: number,
  goesOn: (index: number) => boolean,
  step: (index: number) => Promise<unknown>,
): Promise<number> {
  let next = 0;
  const lane = async (): Promise<void> => {
    while (goesOn(next)) await step(next++);
  };
  await Promise.all(Array.from({ length: width }, lane));
  return next;
}
