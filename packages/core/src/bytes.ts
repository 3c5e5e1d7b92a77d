/** A `DataView` of the same memory as a typed array. */
export const viewBytes = ({ buffer, byteOffset, byteLength }: ArrayBufferView): DataView =>
  new DataView(buffer, byteOffset, byteLength);
