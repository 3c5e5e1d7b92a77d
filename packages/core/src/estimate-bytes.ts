const SAMPLES = 8;

/** Estimates the memory that a value holds. Long lists are sampled. */
export function estimateBytes(value: unknown, depth: number = 0): number {
  if (typeof value === 'string') return 16 + value.length;
  if (typeof value !== 'object' || value === null || depth > 4) return 16;
  if (ArrayBuffer.isView(value)) return 64 + value.byteLength;
  const parts: unknown[] = Array.isArray(value) ? value : Object.values(value);
  const stride = Array.isArray(value) ? Math.ceil(parts.length / SAMPLES) : 1;
  let bytes = 32;
  for (let index = 0; index < parts.length; index += stride)
    bytes += estimateBytes(parts[index], depth + 1) * Math.min(stride, parts.length - index);
  return bytes;
}
