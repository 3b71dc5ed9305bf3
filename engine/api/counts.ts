/** Adds a 64-bit count to a result. The bigint is hidden from `JSON.stringify`, which throws on one. */
export function withCount<Result extends object>(
  result: Result,
  count: bigint,
): Result & { value: number; exactValue: bigint } {
  const counted = { ...result, value: Number(count), exactValue: count };
  return Object.defineProperty(counted, 'exactValue', { enumerable: false });
}
