package report

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const sizeUnits = "KMGT"

// ParseSize reads a number of bytes as nccl-tests does: K, M, G and T are powers of
// 1024 in either case, B or iB may follow, and fractions work.
func ParseSize(text string) (int64, error) {
	parts := regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(?:([KMGT])I?)?B?$`).FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size; write it like 4096, 64K, 1.5M or 8G", text)
	}
	size, _ := new(big.Rat).SetString(parts[1])
	if parts[2] != "" {
		size.Mul(size, big.NewRat(1<<(10*(1+strings.Index(sizeUnits, parts[2]))), 1))
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if bytes.Sign() == 0 || bytes.BitLen() > 56 {
		return 0, fmt.Errorf("the size %s is not between 1 byte and 65536T", text)
	}
	return bytes.Int64(), nil
}

// FormatSize writes a number of bytes exactly, in the largest unit that divides it.
func FormatSize(bytes int64) string {
	unit := ""
	for i := 0; i < len(sizeUnits) && bytes != 0 && bytes%1024 == 0; i++ {
		bytes, unit = bytes/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatInt(bytes, 10) + unit
}
