/** A set of the hashes that `hashText` gives, at 8 to 16 bytes each. Their first 64 bits are enough to tell them apart. */
export class HashSet {
  private hashes = new BigUint64Array(16);
  private count = 0;
  private isSorted = true;

  add(hash: string): void {
    if (this.count === this.hashes.length) {
      const grown = new BigUint64Array(2 * this.count);
      grown.set(this.hashes);
      this.hashes = grown;
    }
    this.hashes[this.count++] = toNumber(hash);
    this.isSorted = false;
  }

  /** The first call after an `add` sorts the set. */
  has(hash: string): boolean {
    if (!this.isSorted) this.hashes.subarray(0, this.count).sort();
    this.isSorted = true;
    const wanted = toNumber(hash);
    let low = 0;
    let high = this.count;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.hashes[middle]! < wanted) low = middle + 1;
      else high = middle;
    }
    return low < this.count && this.hashes[low] === wanted;
  }
}

const toNumber = (hash: string): bigint => Buffer.from(hash, 'base64url').readBigUInt64BE();
