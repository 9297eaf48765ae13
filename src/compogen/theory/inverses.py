"""What the inverse of an additive generator must satisfy (equations 3.3 and 3.4, in the block form of remark A.2),
and how little that constrains it (theorem 3.2).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from compogen.support.errors import CompogenError
from compogen.theory.degree import cross_slot_penalty
from compogen.theory.derivatives import (
    Function,
    check_latent,
    differentiating,
    jacobian_columns,
    jacobian_rows,
    precise,
    values_of,
)


@torch.no_grad()
def inverse_condition(encoder: Function, points: Tensor) -> Tensor:
    """How far an encoder is from inverting any additive generator, where it has as many inputs as latents.

    This is equation 3.3: the norm of what lies off the slot blocks of Dg^-T D^2 g_s Dg^-1, over all s.

    Args:
        encoder: Maps points to latents [batch, slots, dim] of the same size.
        points: Its inputs [batch, ...].

    Returns:
        One value for each point, which is zero where the condition holds.

    Example:
        >>> inverse_condition(lambda x: x.exp()[..., None], torch.rand(2, 3)).tolist()
        [0.0, 0.0]
    """
    with differentiating():
        jacobian = jacobian_rows(encoder, points)
    _, slots, dim, inputs = jacobian.shape
    if inputs != slots * dim:
        raise CompogenError(
            f"Equation 3.3 needs as many inputs as latents, and this encoder maps {inputs} to {slots * dim}. "
            "Use `manifold_condition`, for equation 3.4."
        )
    return _off_blocks(encoder, points, jacobian, torch.eye(inputs).to(jacobian).expand(len(points), -1, -1))


@torch.no_grad()
def manifold_condition(encoder: Function, generator: Function, latent: Tensor) -> Tensor:
    """The norm of `inverse_condition` for equation 3.4, where the data lies on a manifold in a larger space.

    It needs the data's tangent spaces, and so a generator. That is the paper's point: for unseen combinations, whoever
    trains an encoder does not have one. The condition is necessary and not sufficient, so read a zero as "not ruled
    out". In the example it holds for the inverse of a generator that is not additive.

    Args:
        encoder: Maps points to latents [batch, slots, dim].
        generator: Maps latents to points. It supplies only points and tangents, so any chart of the data will do.
        latent: Where to check, as [batch, slots, dim].

    Returns:
        One value for each latent, which is zero where the condition holds.

    Example:
        >>> def generator(z):
        ...     return torch.cat([z[:, 0], z[:, 1], z[:, 0] * z[:, 1]], dim=1)
        >>> manifold_condition(lambda x: x[:, :2, None], generator, torch.randn(2, 2, 1)).tolist()
        [0.0, 0.0]
    """
    check_latent(latent)
    points = values_of(generator, latent)
    with differentiating():
        tangents = torch.stack([column.detach().flatten(1) for column in jacobian_columns(generator, latent)], dim=2)
        jacobian = jacobian_rows(encoder, points)
    if jacobian.shape[1] * jacobian.shape[2] != tangents.shape[2]:
        raise CompogenError(
            f"The generator takes latents {list(latent.shape[1:])} and the encoder gives {list(jacobian.shape[1:3])}. "
            "Equation 3.4 needs an encoder with as many latents as the data has dimensions."
        )
    return _off_blocks(encoder, points, jacobian, tangents)


def _off_blocks(encoder: Function, points: Tensor, jacobian: Tensor, tangents: Tensor) -> Tensor:
    """With T spanning the tangent space, W = (Dg P)^+ is T (Dg T)^-1, and W^T D^2 g W is the Hessian of g(x + W t)."""
    square = precise(jacobian.flatten(1, 2) @ tangents)
    singular = torch.linalg.matrix_rank(square) < square.shape[1]
    if singular.any():
        raise CompogenError(
            f"The encoder's Jacobian along the data is singular at point {int(singular.nonzero()[0])}, so it inverts "
            "no generator there. Leave that point out, or remove latent dimensions that are unused."
        )
    inverses = torch.linalg.solve(square, precise(tangents), left=False).to(points)
    origin = points.new_zeros(1, *jacobian.shape[1:3])

    def residual(point: Tensor, inverse: Tensor) -> Tensor:
        def straightened(steps: Tensor) -> Tensor:
            return values_of(encoder, point + (steps.flatten(1) @ inverse.clone().T).view(-1, *point.shape))

        return cross_slot_penalty(straightened, origin).sqrt()

    return torch.cat([residual(point, inverse) for point, inverse in zip(points.detach(), inverses, strict=True)])


# Relative residual, in float64, above which the linear system of lemma A.5 counts as unsolvable.
MOST_RESIDUAL = 1e-8


@dataclass(frozen=True)
class Construction:
    """What `construct` returns: polynomials f and g with g(f(z)) = z for every z.

    `generator` is f, from latents [batch, d_z, 1], in which each coordinate is a slot, to points [batch, d_x].
    `encoder` is g.

    Attributes:
        origin: x_0, as [d_x].
        jacobian: A, as [d_z, d_x].
        hessians: B, as [d_z, d_x, d_x].
        slopes: M = Df(0), as [d_x, d_z].
        curvatures: [d_x, d_z], where row i is the diagonal of the proof's Lambda^i.
        chart: The proof's phi, here a linear map [d_z, d_x].

    Example:
        >>> built = construct(torch.eye(2, 8), torch.zeros(2, 8, 8))
        >>> list(built.generator(torch.randn(5, 2, 1)).shape)
        [5, 8]
    """

    origin: Tensor
    jacobian: Tensor
    hessians: Tensor
    slopes: Tensor
    curvatures: Tensor
    chart: Tensor

    def generator(self, latent: Tensor) -> Tensor:
        """f(z) = x_0 + M z + C z^2 / 2, with the square taken by coordinate."""
        flat = latent.flatten(1)
        return self.origin + flat @ self.slopes.T + flat.square() @ self.curvatures.T / 2

    def encoder(self, points: Tensor) -> Tensor:
        """Equations A.21 and A.22."""
        latent = (points - self.origin) @ self.chart.T
        return (self._taylor(points) + latent - self._taylor(self.generator(latent)))[..., None]

    def _taylor(self, points: Tensor) -> Tensor:
        offset = points - self.origin
        return offset @ self.jacobian.T + ((offset @ self.hessians) * offset).sum(dim=2).T / 2


def construct(jacobian: Tensor, hessians: Tensor, origin: Tensor | None = None) -> Construction:
    """Theorem 3.2: an additive generator f, and a left inverse g with any given derivatives at f(0).

    So an encoder's derivatives at a point say nothing about whether it inverts an additive generator. The construction
    differs from the proof in two ways:

    - It solves for lemma A.5's matrix one column at a time. For generic A and B, d_x >= d_z^2 is then enough, where the
      theorem asks for d_z^3. Where it finds no solution, as for the counterexample of remark A.6, it raises an error.
    - The proof is local, and extends by a partition of unity. Here the generator also curves along directions that A
      ignores, so both maps are explicit polynomials and the inverse holds for every z. This needs d_x >= 2 d_z, which
      excludes only d_x = d_z = 1 from the theorem's range.

    Args:
        jacobian: A, the Jacobian that g is to have, as [d_z, d_x].
        hessians: B, the symmetric Hessians that g is to have, as [d_z, d_x, d_x].
        origin: f(0), as [d_x]. By default it is zero.

    Example:
        >>> A, B = torch.randn(3, 27).double(), torch.randn(3, 27, 27).double()
        >>> built, z = construct(A, (B + B.mT) / 2), torch.randn(5, 3, 1).double()
        >>> torch.allclose(built.encoder(built.generator(z)), z)
        True
    """
    origin = jacobian.new_zeros(jacobian.shape[-1:]) if origin is None else origin
    _check(jacobian, hessians, origin)
    first, second = jacobian.detach().cpu().double(), hessians.detach().cpu().double()
    slopes = _slopes(first, second)
    diagonals = torch.einsum("ij,sik,kj->sj", slopes, second, slopes)
    # Lemma A.7 fixes only A C = -diagonals. Adding directions that A ignores makes the columns of M and C independent,
    # so that f is one-to-one everywhere and a linear map reads z from it.
    ignored = _null_space(first)[:, : len(first)] * torch.linalg.matrix_norm(slopes, 2)
    curvatures = ignored - slopes @ diagonals
    chart = torch.linalg.pinv(torch.cat([slopes, curvatures], dim=1))[: len(first)]
    parts = (origin, jacobian, hessians, slopes, curvatures, chart)
    return Construction(*(part.detach().to(jacobian) for part in parts))


def _check(jacobian: Tensor, hessians: Tensor, origin: Tensor) -> None:
    shape = jacobian.shape
    if len(shape) != 2 or not shape[0] or hessians.shape != (*shape, shape[1]) or origin.shape != shape[1:]:
        raise CompogenError(
            f"Got shapes {list(shape)}, {list(hessians.shape)} and {list(origin.shape)}. "
            "Pass A as [d_z, d_x], the B matrices as [d_z, d_x, d_x] and the origin as [d_x]."
        )
    if not jacobian.is_floating_point() or not (jacobian.isfinite().all() and hessians.isfinite().all()):
        raise CompogenError("A and the B matrices must be finite floats. Convert integers with `.double()`.")
    if (hessians - hessians.mT).abs().max() > 100 * torch.finfo(jacobian.dtype).eps * hessians.abs().max():
        raise CompogenError("The B matrices are Hessians and must be symmetric. Pass `(B + B.mT) / 2`.")
    if shape[1] < 2 * shape[0]:
        raise CompogenError(
            f"The construction needs d_x >= 2 d_z, and A has d_z = {shape[0]} rows and d_x = {shape[1]} columns. "
            f"Use d_x >= {max(2, shape[0] ** 2)}."
        )


def _null_space(matrix: Tensor) -> Tensor:
    return torch.linalg.svd(matrix).Vh[int(torch.linalg.matrix_rank(matrix)) :].T


def _slopes(jacobian: Tensor, hessians: Tensor) -> Tensor:
    """Lemma A.5's M, with A M = I and every M^T B_s M diagonal. Given the columns before it, each is a linear solve."""
    latents, inputs = jacobian.shape
    generator = torch.Generator().manual_seed(0)
    system, columns = jacobian, []
    for index in range(latents):
        lengths = system.norm(dim=1).clamp(min=torch.finfo(system.dtype).tiny)
        rows, target = system / lengths[:, None], (torch.arange(len(system)) == index) / lengths
        column = torch.linalg.pinv(rows) @ target
        if not (rows @ column - target).norm() <= MOST_RESIDUAL * target.norm() < torch.inf:
            remedy = f"Use d_x >= {latents**3}" if inputs < latents**3 else "Add a little noise to A"
            raise CompogenError(
                "Found no M with A M = I and every M^T B M diagonal. Theorem 3.2 needs d_x >= d_z^3, "
                f"and even then excludes a null set of A (remark A.6). {remedy}."
            )
        # The shortest solution lies in A's row space, where it can rule out later columns (as it does for B = I).
        free = _null_space(rows)
        noise = torch.randn(free.shape[1], generator=generator, dtype=free.dtype)
        columns.append(column + free @ (noise / noise.norm()) * column.norm())
        system = torch.cat([system, hessians @ columns[-1]])
    return torch.stack(columns, dim=1)
