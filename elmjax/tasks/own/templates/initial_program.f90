program curve
    implicit none
    integer :: i
    do i = 0, 30
        print *, f(i / 10.0d0)
    end do
contains
    ! EVOLVE-BLOCK-START
    real(8) function f(x)
        real(8), intent(in) :: x
        f = 0.1d0 + 0.2d0 * x - 0.05d0 * x * x
    end function
    ! EVOLVE-BLOCK-END
end program
